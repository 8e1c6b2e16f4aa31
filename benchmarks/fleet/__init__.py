"""The real controller and API server, with thousands of light nodes in this process."""
