# One node with one H200, on which three pods run. Several pages of the manual start from it.
nodes:
  - name: gpu-1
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
