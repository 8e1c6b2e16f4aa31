key: GH200-144GB
productNames:
  - NVIDIA GH200 144G HBM3e
pciIds: ['0x234810DE']
architecture: hopper
evidence: partial
inferred: [id, starts, size]
sources:
  - https://github.com/NVIDIA/mig-parted/pull/139
  - https://github.com/NVIDIA/gpu-operator/blob/a22dbf671f2e26f9a1e342f8eea28e196235e110/assets/state-mig-manager/0400_configmap.yaml
profiles:
  - name: 1g.18gb
    id: 19
    maxInstances: 7
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
    memoryGib: 17.5
    sms: 16
    engines: {ce: 1, dec: 1, enc: 0, jpeg: 1, ofa: 0}
  - name: 1g.18gb+me
    id: 20
    maxInstances: 1
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
    memoryGib: 17.5
    sms: 16
    engines: {ce: 1, dec: 1, enc: 0, jpeg: 1, ofa: 1}
  - name: 1g.36gb
    id: 15
    maxInstances: 4
    starts: [0, 2, 4, 6]
    size: 2
    memoryGib: 35.25
    sms: 26
    engines: {ce: 1, dec: 1, enc: 0, jpeg: 1, ofa: 0}
  - name: 2g.36gb
    id: 14
    maxInstances: 3
    starts: [0, 2, 4]
    size: 2
    memoryGib: 35.25
    sms: 32
    engines: {ce: 2, dec: 2, enc: 0, jpeg: 2, ofa: 0}
  - name: 3g.72gb
    id: 9
    maxInstances: 2
    starts: [0, 4]
    size: 4
  - name: 4g.72gb
    id: 5
    maxInstances: 1
    starts: [0]
    size: 4
  - name: 7g.144gb
    id: 0
    maxInstances: 1
    starts: [0]
    size: 8
