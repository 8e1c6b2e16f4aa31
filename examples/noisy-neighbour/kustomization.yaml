resources: [job.yaml]
configMapGenerator:
  - {name: noisy-neighbour, files: [measure.py]}
patches:
  - target: {kind: Job}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/resources
        value:
          limits:
            nvidia.com/mig-1g.18gb: 1  # The resource to try.
