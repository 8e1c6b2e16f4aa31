# Three nodes as NVIDIA's mig-manager has left them, for docs/migration.md.
nodes:
  - name: gpu-1  # It matches its label.
    labels:
      pool: chat
      nvidia.com/gpu.deploy.mig-manager: "true"
      nvidia.com/mig.config: halves
      nvidia.com/mig.config.state: success
    gpus:
      - model: H200
        instances:
          - {profile: 3g.71gb, start: 0, pods: [ml/chat]}
          - {profile: 3g.71gb, start: 4}

  - name: gpu-2  # It was given a new label while a pod ran, and mig-manager failed.
    labels:
      pool: embed
      nvidia.com/gpu.deploy.mig-manager: "true"
      nvidia.com/mig.config: assorted
      nvidia.com/mig.config.state: failed
    gpus:
      - model: H200
        instances:
          - {profile: 1g.18gb, start: 0, pods: [ml/embed-0]}
          - {profile: 1g.18gb, start: 1}
          - {profile: 1g.18gb, start: 2}
          - {profile: 1g.18gb, start: 3}
          - {profile: 1g.18gb, start: 4}
          - {profile: 1g.18gb, start: 5, pods: [ml/embed-1]}
          - {profile: 1g.18gb, start: 6}

  - name: gpu-3  # Its label names one of NVIDIA's built-in configs.
    labels:
      pool: training
      nvidia.com/gpu.deploy.mig-manager: "true"
      nvidia.com/mig.config: all-disabled
      nvidia.com/mig.config.state: success
    gpus:
      - {model: H200, pods: [ml/train]}
