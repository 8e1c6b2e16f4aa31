apiVersion: migwright.io/v1alpha1
kind: MigLayout
metadata:
  name: inference
spec:
  nodeSelector:
    matchLabels: {pool: inference}
  gpus:
    - instances: {3g: 1, 1g: 4}  # Each model's own 3g and 1g.
  disruption:
    reboot: IfNeeded
  rollout:
    maxUnavailable: 1
