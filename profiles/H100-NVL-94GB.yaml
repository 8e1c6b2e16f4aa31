key: H100-NVL-94GB
productNames:
  - NVIDIA H100 NVL
pciIds: ['0x232110DE']
architecture: hopper
memoryMib: 95830
evidence: transcript
sources:
  - https://github.com/NVIDIA/gpu-operator/commit/eee03d4b6799f0acaa22fc363b5a774b0f52f28a
  - https://docs.nvidia.com/datacenter/tesla/mig-user-guide/supported-mig-profiles.html
  - https://github.com/NVIDIA/mig-parted/pull/101
profiles:
  - name: 1g.12gb
    id: 19
    maxInstances: 7
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
    memoryGib: 10.75
    sms: 16
    engines: {ce: 1, dec: 1, enc: 0, jpeg: 1, ofa: 0}
  - name: 1g.12gb+me
    id: 20
    maxInstances: 1
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
    memoryGib: 10.75
    sms: 16
    engines: {ce: 1, dec: 1, enc: 0, jpeg: 1, ofa: 1}
  - name: 1g.24gb
    id: 15
    maxInstances: 4
    starts: [0, 2, 4, 6]
    size: 2
    memoryGib: 21.62
    sms: 26
    engines: {ce: 1, dec: 1, enc: 0, jpeg: 1, ofa: 0}
  - name: 2g.24gb
    id: 14
    maxInstances: 3
    starts: [0, 2, 4]
    size: 2
    memoryGib: 21.62
    sms: 32
    engines: {ce: 2, dec: 2, enc: 0, jpeg: 2, ofa: 0}
  - name: 3g.47gb
    id: 9
    maxInstances: 2
    starts: [0, 4]
    size: 4
    memoryGib: 46.38
    sms: 60
    engines: {ce: 3, dec: 3, enc: 0, jpeg: 3, ofa: 0}
  - name: 4g.47gb
    id: 5
    maxInstances: 1
    starts: [0]
    size: 4
    memoryGib: 46.38
    sms: 64
    engines: {ce: 4, dec: 4, enc: 0, jpeg: 4, ofa: 0}
  - name: 7g.94gb
    id: 0
    maxInstances: 1
    starts: [0]
    size: 8
    memoryGib: 93.12
    sms: 132
    engines: {ce: 8, dec: 7, enc: 0, jpeg: 7, ofa: 1}
