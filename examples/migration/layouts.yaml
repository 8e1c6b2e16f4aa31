# What `migwright convert config.yaml` prints, with a nodeSelector added to each layout.
apiVersion: migwright.io/v1alpha1
kind: MigLayout
metadata: {name: halves}
spec:
  nodeSelector:
    matchLabels: {pool: chat}
  gpus:
    - instances: {3g.71gb: 2}
---
apiVersion: migwright.io/v1alpha1
kind: MigLayout
metadata: {name: assorted}
spec:
  nodeSelector:
    matchLabels: {pool: embed}
  gpus:
    - instances: {1g.18gb: 4, 3g.71gb: 1}
