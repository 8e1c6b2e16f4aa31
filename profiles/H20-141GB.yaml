key: H20-141GB
productNames:
  - NVIDIA H20-3e
pciIds: ['0x232C10DE']
architecture: hopper
evidence: documented
inferred: [id, starts, size]
sources:
  - NVIDIA AI Enterprise reference, vGPU types
profiles:
  - name: 1g.18gb
    id: 19
    maxInstances: 7
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
  - name: 1g.18gb+me
    id: 20
    maxInstances: 1
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
  - name: 1g.35gb
    id: 15
    maxInstances: 4
    starts: [0, 2, 4, 6]
    size: 2
  - name: 2g.35gb
    id: 14
    maxInstances: 3
    starts: [0, 2, 4]
    size: 2
  - name: 3g.71gb
    id: 9
    maxInstances: 2
    starts: [0, 4]
    size: 4
  - name: 4g.71gb
    id: 5
    maxInstances: 1
    starts: [0]
    size: 4
  - name: 7g.141gb
    id: 0
    maxInstances: 1
    starts: [0]
    size: 8
