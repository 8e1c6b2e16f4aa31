apiVersion: v1
kind: Pod
metadata:
  name: crashing
  annotations:
    # In the sandbox, the pod fails with this as its log.
    sandbox.migwright.io/crash: >-
      RuntimeError: NVML_SUCCESS == r INTERNAL ASSERT FAILED at
      "../c10/cuda/CUDACachingAllocator.cpp":844, please report a bug to PyTorch.
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: workload
      resources:
        limits: {nvidia.com/mig-1g.18gb: 1}
