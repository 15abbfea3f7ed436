"""HTCondor. No hook of it runs as root, so `sweep` starts and ends the records."""

NAME = "htcondor"
SUPERVISORS = ("condor_starter",)
STARTS_UNSEEN = True
PROGRAMS = ("condor_config_val",)
SETTINGS = ("CONDOR_CONFIG",)
FORWARDED = ()
HINTS = ()
VARIABLES = ("_CONDOR_SCRATCH_DIR",)
