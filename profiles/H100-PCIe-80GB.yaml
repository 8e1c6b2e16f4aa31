key: H100-PCIe-80GB
productNames:
  - NVIDIA H100 PCIe
pciIds: ['0x233110DE']
architecture: hopper
memoryMib: 81559
evidence: transcript
sources:
  - https://github.com/scaleway/docs-content/blob/00ec3d1cb6978e4f4df284b8dd0dd9f056c9f687/pages/gpu/how-to/use-nvidia-mig-technology.mdx
  - https://docs.nvidia.com/datacenter/tesla/mig-user-guide/supported-mig-profiles.html
profiles:
  - name: 1g.10gb
    id: 19
    maxInstances: 7
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
    memoryGib: 9.62
    sms: 14
    engines: {ce: 1, dec: 1, enc: 0, jpeg: 1, ofa: 0}
  - name: 1g.10gb+me
    id: 20
    maxInstances: 1
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
    memoryGib: 9.62
    sms: 14
    engines: {ce: 1, dec: 1, enc: 0, jpeg: 1, ofa: 1}
  - name: 1g.20gb
    id: 15
    maxInstances: 4
    starts: [0, 2, 4, 6]
    size: 2
    memoryGib: 19.5
    sms: 14
    engines: {ce: 1, dec: 1, enc: 0, jpeg: 1, ofa: 0}
  - name: 2g.20gb
    id: 14
    maxInstances: 3
    starts: [0, 2, 4]
    size: 2
    memoryGib: 19.5
    sms: 30
    engines: {ce: 2, dec: 2, enc: 0, jpeg: 2, ofa: 0}
  - name: 3g.40gb
    id: 9
    maxInstances: 2
    starts: [0, 4]
    size: 4
    memoryGib: 39.25
    sms: 46
    engines: {ce: 3, dec: 3, enc: 0, jpeg: 3, ofa: 0}
  - name: 4g.40gb
    id: 5
    maxInstances: 1
    starts: [0]
    size: 4
    memoryGib: 39.25
    sms: 62
    engines: {ce: 4, dec: 4, enc: 0, jpeg: 4, ofa: 0}
  - name: 7g.80gb
    id: 0
    maxInstances: 1
    starts: [0]
    size: 8
    memoryGib: 79.0
    sms: 114
    engines: {ce: 8, dec: 7, enc: 0, jpeg: 7, ofa: 1}
