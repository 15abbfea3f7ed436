"""Torque. What it shares with OpenPBS is in `pbs`."""

NAME = "torque"
