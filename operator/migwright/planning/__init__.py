"""The least disruptive way from what a node has to what it should have."""
