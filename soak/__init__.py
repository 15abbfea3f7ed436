"""Many jobs on the lab's real daemons, under faults. See `python -m soak --help`."""
