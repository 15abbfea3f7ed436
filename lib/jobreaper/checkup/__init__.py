"""`doctor`: whether a node's wiring works, and how to mend it."""

from jobreaper.errors import Failure

# What a damaged wiring, or a scheduler that is down, can raise.
FAULTS = (Failure, OSError, KeyError, ValueError)
