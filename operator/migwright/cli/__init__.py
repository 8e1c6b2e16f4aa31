"""The command line: `commands/` parses, `views/` reads and prints, and `actions/` writes."""
