"""The measurements behind docs/performance.md. Every GPU in them is simulated."""
