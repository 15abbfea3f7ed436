"""OpenPBS. What it shares with Torque is in `pbs`."""

NAME = "openpbs"
