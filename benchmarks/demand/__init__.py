"""Slices on demand against fixed layouts, by discrete-event simulation over the real planner."""
