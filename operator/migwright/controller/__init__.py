"""The process that decides. It never touches hardware."""
