# No layout in the examples makes this profile, so the pod waits.
apiVersion: v1
kind: Pod
metadata: {name: finetune, namespace: ml}
spec:
  containers:
    - name: main
      image: workload  # The sandbox runs no images.
      resources:
        limits: {nvidia.com/mig-7g.141gb: 1}
