"""The NVIDIA driver, through NVML and nvidia-smi."""
