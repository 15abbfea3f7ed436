"""HTCondor."""

NAME = "htcondor"
SUPERVISORS = ("condor_starter",)
PROGRAMS = ("condor_config_val",)
SETTINGS = ("CONDOR_CONFIG",)
FORWARDED = ()
HINTS = ()
VARIABLES = ()
