"""One adapter for each scheduler: its files, its hooks' arguments, its wiring."""
