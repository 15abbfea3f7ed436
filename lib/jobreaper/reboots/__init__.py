"""Rolling reboots, run by `reboot tick` on one admin host."""
