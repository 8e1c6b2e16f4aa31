apiVersion: v1
kind: Pod
metadata: {name: notebook, namespace: ml}
spec:
  containers:
    - name: main
      image: workload  # The sandbox runs no images.
      resources:
        limits: {nvidia.com/mig-1g.18gb: 1}
