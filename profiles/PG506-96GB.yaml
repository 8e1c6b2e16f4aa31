key: PG506-96GB
productNames:
  - NVIDIA PG506-232
pciIds: ['0x20B610DE']
architecture: ampere
evidence: inferred
inferred: [id, starts, size]
sources:
  - https://github.com/NVIDIA/gpu-operator/blob/a22dbf671f2e26f9a1e342f8eea28e196235e110/assets/state-mig-manager/0400_configmap.yaml
profiles:
  - name: 1g.12gb
    id: 19
    maxInstances: 7
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
  - name: 2g.24gb
    id: 14
    maxInstances: 3
    starts: [0, 2, 4]
    size: 2
  - name: 3g.48gb
    id: 9
    maxInstances: 2
    starts: [0, 4]
    size: 4
  - name: 4g.48gb
    id: 5
    maxInstances: 1
    starts: [0]
    size: 4
  - name: 7g.96gb
    id: 0
    maxInstances: 1
    starts: [0]
    size: 8
