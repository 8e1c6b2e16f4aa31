# The ConfigMap that GPU Operator's value migManager.config.name names.
apiVersion: v1
kind: ConfigMap
metadata: {name: custom-mig-config, namespace: gpu-operator}
data:
  config.yaml: |
    version: v1
    mig-configs:
      halves:
        - devices: all
          mig-enabled: true
          mig-devices: {3g.71gb: 2}
      assorted:
        - devices: all
          mig-enabled: true
          mig-devices: {1g.18gb: 4, 3g.71gb: 1}
