key: B300
productNames:
  - NVIDIA B300 SXM6 AC
pciIds: ['0x318210DE']
architecture: blackwell
evidence: partial
inferred: [id, starts, size]
sources:
  - https://github.com/NVIDIA/gpu-operator/blob/a22dbf671f2e26f9a1e342f8eea28e196235e110/assets/state-mig-manager/0400_configmap.yaml
  - https://github.com/kubernetes-sigs/dra-driver-nvidia-gpu/issues/1454
  - https://github.com/aws/sagemaker-hyperpod-cli/pull/403/files
profiles:
  - name: 1g.34gb
    id: 19
    maxInstances: 7
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
    sms: 18
  - name: 1g.34gb+me
    id: 20
    maxInstances: 1
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
  - name: 1g.67gb
    id: 15
    maxInstances: 4
    starts: [0, 2, 4, 6]
    size: 2
    sms: 30
  - name: 2g.67gb
    id: 14
    maxInstances: 3
    starts: [0, 2, 4]
    size: 2
  - name: 3g.135gb
    id: 9
    maxInstances: 2
    starts: [0, 4]
    size: 4
  - name: 4g.135gb
    id: 5
    maxInstances: 1
    starts: [0]
    size: 4
  - name: 7g.269gb
    id: 0
    maxInstances: 1
    starts: [0]
    size: 8
