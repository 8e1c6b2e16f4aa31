"""What the commands that look at a cluster print."""
