"""One change on one node, as a pure function from what is observed to the next step."""
