"""HTCondor. No hook of it runs as root, so `sweep` starts and ends the records."""

NAME = "htcondor"
