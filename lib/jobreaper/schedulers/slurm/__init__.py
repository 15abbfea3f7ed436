"""Slurm."""

NAME = "slurm"
# From 23.11 a reconfigure starts these anew by their files' real names, which differ on Debian.
SLURMD = ("slurmd", "slurmd-wlm")
SLURMCTLD = ("slurmctld", "slurmctld-wlm")
