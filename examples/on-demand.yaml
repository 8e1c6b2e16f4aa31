apiVersion: migwright.io/v1alpha1
kind: MigLayout
metadata:
  name: inference
spec:
  nodeSelector:
    matchLabels: {pool: inference}
  gpus:
    - instances: {1g: 2}          # The floor, which is always there.
      onDemand: [1g, 2g, 3g, 4g]  # What the rest of each GPU may be cut into.
  disruption:
    reboot: IfNeeded
