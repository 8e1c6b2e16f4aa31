# Chart values for running beside mig-manager.
observeOnly: true
configMap: {namespace: gpu-operator, name: custom-mig-config}
