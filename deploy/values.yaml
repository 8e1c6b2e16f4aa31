image:
  # Build the image from the Dockerfile and push it where your nodes can pull it.
  repository: migwright
  tag: ""  # The chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

# The device plugin's MIG strategy: none, single or mixed.
# Empty takes each node's label nvidia.com/mig.strategy.
strategy: ""

# A mig-parted config whose names the node label nvidia.com/mig.config can select.
# It need not exist.
configMap:
  name: mig-parted-config
  namespace: ""  # The release's.
  key: config.yaml

# The policy for layouts from that ConfigMap and for the built-in ones, as in a MigLayout.
labelled:
  disruption:
    evict: Affected
    drainTimeout: 10m
    evictUnmanagedPods: false
    deleteEmptyDirData: false
    reboot: Never
  rollout:
    maxUnavailable: 1
  paused: false

# Selectors for DaemonSet pods that must restart for a change, but do not select their nodes by a
# nvidia.com/gpu.deploy.* label. They are evicted, and kept off the node by a taint meanwhile.
clients:
  - matchLabels: {app.kubernetes.io/name: nvidia-device-plugin}
  - matchLabels: {name: nvidia-device-plugin-ds}

# Keep pause plus order under 5m: after that the kubelet forgets the stopped device plugin.
timeouts:
  reading: 2m
  pause: 90s
  order: 3m
  reboot: 20m
  verify: 3m

logLevel: info

controller:
  nodeSelector: {}
  tolerations: []
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 50m, memory: 128Mi}

agent:
  # Use no label that a change removes for a while, such as those of GPU Feature Discovery.
  nodeSelector:
    nvidia.com/gpu.present: "true"
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 10m, memory: 128Mi}
  # Where on the host the driver may be, in order.
  driverRoots: [/run/nvidia/driver, /]
  kubeletRoot: /var/lib/kubelet
  # Run in the agent's container, and only for a layout with reboot: IfNeeded.
  rebootCommand: [nsenter, --target=1, --mount, --, systemctl, reboot]
