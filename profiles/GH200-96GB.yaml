key: GH200-96GB
productNames:
  - NVIDIA GH200 480GB
  - NVIDIA GH200 120GB
pciIds: ['0x234210DE']
architecture: hopper
evidence: partial
inferred: [starts, size]
sources:
  - https://github.com/kf-cuanschutz/NVIDIA_Grace_Hopper_benchmarking_logs_/blob/40c7c75827394fc9044dfc779f907116f0234cc6/Daily_installs_loggings/Lessons_learned_from_the_slurm_MIG_installation_July_27th_.md
  - https://docs.nvidia.com/datacenter/tesla/mig-user-guide/supported-mig-profiles.html
  - https://github.com/NVIDIA/gpu-operator/blob/a22dbf671f2e26f9a1e342f8eea28e196235e110/assets/state-mig-manager/0400_configmap.yaml
profiles:
  - name: 1g.12gb
    id: 19
    maxInstances: 7
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
    memoryGib: 11.0
    sms: 16
    engines: {ce: 1, dec: 1, enc: 0, jpeg: 1, ofa: 0}
  - name: 1g.12gb+me
    id: 20
    maxInstances: 1
    starts: [0, 1, 2, 3, 4, 5, 6]
    size: 1
    memoryGib: 11.0
    sms: 16
    engines: {ce: 1, dec: 1, enc: 0, jpeg: 1, ofa: 1}
  - name: 1g.24gb
    id: 15
    maxInstances: 4
    starts: [0, 2, 4, 6]
    size: 2
    memoryGib: 23.0
    sms: 26
    engines: {ce: 1, dec: 1, enc: 0, jpeg: 1, ofa: 0}
  - name: 2g.24gb
    id: 14
    maxInstances: 3
    starts: [0, 2, 4]
    size: 2
    memoryGib: 23.0
    sms: 32
    engines: {ce: 2, dec: 2, enc: 0, jpeg: 2, ofa: 0}
  - name: 3g.48gb
    id: 9
    maxInstances: 2
    starts: [0, 4]
    size: 4
    memoryGib: 46.5
    sms: 60
    engines: {ce: 3, dec: 3, enc: 0, jpeg: 3, ofa: 0}
  - name: 4g.48gb
    id: 5
    maxInstances: 1
    starts: [0]
    size: 4
    memoryGib: 46.5
    sms: 64
    engines: {ce: 4, dec: 4, enc: 0, jpeg: 4, ofa: 0}
  - name: 7g.96gb
    id: 0
    maxInstances: 1
    starts: [0]
    size: 8
    memoryGib: 93.0
    sms: 132
    engines: {ce: 8, dec: 7, enc: 0, jpeg: 7, ofa: 1}
