# The demo's fleet, and the default for `migwright sandbox up`.
nodes:
  - name: h200
    labels: {pool: inference}
    gpus:
      - model: H200
        instances:
          - {profile: 1g.18gb, start: 0, pods: [ml/chat-0]}
          - {profile: 1g.18gb, start: 1}
          - {profile: 1g.18gb, start: 2, pods: [ml/chat-1]}
          - {profile: 1g.18gb, start: 3}
          - {profile: 1g.18gb, start: 4}
          - {profile: 1g.18gb, start: 5, pods: [ml/chat-2]}
          - {profile: 1g.18gb, start: 6}
      - model: H200
        instances:
          - {profile: 2g.35gb, start: 0}
          - {profile: 2g.35gb, start: 2}
          - {profile: 3g.71gb, start: 4, pods: [ml/train]}

  - name: h100
    labels: {pool: inference}
    gpus:
      - model: H100 NVL
        instances:
          - {profile: 1g.12gb, start: 0, pods: [ml/embed-0]}
          - {profile: 1g.12gb, start: 1, pods: [ml/embed-1]}
          - {profile: 2g.24gb, start: 2}
          - {profile: 3g.47gb, start: 4, pods: [ml/rerank]}

  - name: a100-vm
    labels: {pool: inference}
    passthrough: true  # A VM cannot reset its GPU, so turning MIG on takes a reboot.
    gpus:
      - model: A100-80GB
