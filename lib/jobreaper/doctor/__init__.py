"""`doctor`: whether a node's wiring works, and how to mend it."""
