"""The process on each node that reports its GPUs and carries out orders."""
