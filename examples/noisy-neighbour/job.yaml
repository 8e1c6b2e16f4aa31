# Gives each pod of the Job a name by which the other can reach it.
apiVersion: v1
kind: Service
metadata: {name: noisy-neighbour}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: noisy-neighbour}
---
apiVersion: batch/v1
kind: Job
metadata: {name: noisy-neighbour}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  activeDeadlineSeconds: 1200
  template:
    spec:
      subdomain: noisy-neighbour
      restartPolicy: Never
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {job-name: noisy-neighbour}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: measure
          image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
          command: [python, -u, /example/measure.py, noisy-neighbour-1.noisy-neighbour]
          volumeMounts:
            - {name: example, mountPath: /example}
      volumes:
        - name: example
          configMap: {name: noisy-neighbour}
