"""What users ask for: the layout formats, and whether a layout is valid on a node."""
