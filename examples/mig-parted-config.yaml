# Select an entry with: kubectl label node NODE nvidia.com/mig.config=test-config
apiVersion: v1
kind: ConfigMap
metadata:
  name: mig-parted-config
  namespace: migwright
data:
  config.yaml: |
    version: v1
    mig-configs:
      test-config:
        - devices: [0]
          mig-enabled: true
          mig-devices:
            "1g.12gb": 2
