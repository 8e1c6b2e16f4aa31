key: H100-SXM-94GB
productNames:
  - NVIDIA H100
pciIds: ['0x233910DE']
architecture: hopper
evidence: documented
inferred: [id, starts, size]
sources:
  - https://docs.nvidia.com/datacenter/tesla/mig-user-guide/supported-mig-profiles.html
  - NVIDIA AI Enterprise reference, vGPU types
profiles:
  - name: 1g.12gb
    id: 19
    maxInstances: 7
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
  - name: 1g.12gb+me
    id: 20
    maxInstances: 1
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
  - name: 1g.24gb
    id: 15
    maxInstances: 4
    starts: [0, 2, 4, 6]
    size: 2
  - name: 2g.24gb
    id: 14
    maxInstances: 3
    starts: [0, 2, 4]
    size: 2
  - name: 3g.47gb
    id: 9
    maxInstances: 2
    starts: [0, 4]
    size: 4
  - name: 4g.47gb
    id: 5
    maxInstances: 1
    starts: [0]
    size: 4
  - name: 7g.94gb
    id: 0
    maxInstances: 1
    starts: [0]
    size: 8
