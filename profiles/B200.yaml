key: B200
productNames:
  - NVIDIA B200
pciIds: ['0x290110DE']
architecture: blackwell
evidence: partial
inferred: [starts, size]
sources:
  - https://github.com/NVIDIA/gpu-operator/pull/1351
  - https://github.com/NVIDIA/mig-parted/pull/166
  - https://docs.nvidia.com/datacenter/tesla/mig-user-guide/supported-mig-profiles.html
  - https://github.com/GoogleCloudPlatform/container-engine-accelerators/blob/master/partition_gpu/partition_gpu.go
  - https://github.com/NVIDIA/gpu-operator/blob/a22dbf671f2e26f9a1e342f8eea28e196235e110/assets/state-mig-manager/0400_configmap.yaml
profiles:
  - name: 1g.23gb
    id: 19
    maxInstances: 7
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
    memoryGib: 20.5
    sms: 18
    engines: {ce: 2, dec: 1, enc: 0, jpeg: 1, ofa: 0}
  - name: 1g.23gb+me
    id: 20
    maxInstances: 1
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
    memoryGib: 20.5
    sms: 18
    engines: {ce: 2, dec: 1, enc: 0, jpeg: 1, ofa: 1}
  - name: 1g.45gb
    id: 15
    maxInstances: 4
    starts: [0, 2, 4, 6]
    size: 2
    memoryGib: 44.25
    sms: 30
    engines: {ce: 2, dec: 1, enc: 0, jpeg: 1, ofa: 0}
  - name: 2g.45gb
    id: 14
    maxInstances: 3
    starts: [0, 2, 4]
    size: 2
    memoryGib: 44.25
    sms: 36
    engines: {ce: 4, dec: 2, enc: 0, jpeg: 2, ofa: 0}
  - name: 3g.90gb
    id: 9
    maxInstances: 2
    starts: [0, 4]
    size: 4
  - name: 4g.90gb
    id: 5
    maxInstances: 1
    starts: [0]
    size: 4
  - name: 7g.180gb
    id: 0
    maxInstances: 1
    starts: [0]
    size: 8
