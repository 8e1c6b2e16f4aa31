"""The simulated NVIDIA driver. It uses the standard library alone, so it starts quickly."""
