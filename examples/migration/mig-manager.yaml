# Stands in for NVIDIA's mig-manager in the sandbox. Its pods only exist, and do nothing.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nvidia-mig-manager, namespace: gpu-operator}
spec:
  selector:
    matchLabels: {app: nvidia-mig-manager}
  template:
    metadata:
      labels: {app: nvidia-mig-manager}
    spec:
      nodeSelector: {nvidia.com/gpu.deploy.mig-manager: "true"}
      containers:
        - {name: manager, image: mig-manager}
