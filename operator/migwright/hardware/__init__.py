"""What GPUs are and allow: profiles, placements, the catalogue and the inventory."""
