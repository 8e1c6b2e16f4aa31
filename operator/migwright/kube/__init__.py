"""The Kubernetes API and the kubelet."""
