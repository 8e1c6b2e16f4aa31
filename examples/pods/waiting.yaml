apiVersion: v1
kind: Pod
metadata:
  name: waiting
spec:
  containers:
    - name: main
      image: workload  # The sandbox runs no images.
      resources:
        limits: {nvidia.com/mig-2g.35gb: 1}
