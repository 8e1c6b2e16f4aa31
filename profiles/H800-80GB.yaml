key: H800-80GB
productNames:
  - NVIDIA H800
  - NVIDIA H800 PCIe
pciIds: ['0x232410DE', '0x232210DE']
architecture: hopper
evidence: documented
inferred: [id, starts, size]
sources:
  - https://github.com/NVIDIA/gpu-operator/blob/a22dbf671f2e26f9a1e342f8eea28e196235e110/assets/state-mig-manager/0400_configmap.yaml
  - NVIDIA AI Enterprise reference, vGPU types
profiles:
  - name: 1g.10gb
    id: 19
    maxInstances: 7
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
  - name: 1g.10gb+me
    id: 20
    maxInstances: 1
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
  - name: 1g.20gb
    id: 15
    maxInstances: 4
    starts: [0, 2, 4, 6]
    size: 2
  - name: 2g.20gb
    id: 14
    maxInstances: 3
    starts: [0, 2, 4]
    size: 2
  - name: 3g.40gb
    id: 9
    maxInstances: 2
    starts: [0, 4]
    size: 4
  - name: 4g.40gb
    id: 5
    maxInstances: 1
    starts: [0]
    size: 4
  - name: 7g.80gb
    id: 0
    maxInstances: 1
    starts: [0]
    size: 8
