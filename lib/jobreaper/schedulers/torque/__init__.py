"""Torque, and the prologue and epilogue of OpenPBS."""

NAME = "torque"
SUPERVISORS = ()
PROGRAMS = ("pbsnodes",)
SETTINGS = ("PBS_HOME", "PBS_DEFAULT")
FORWARDED = ("PBS_JOBCOOKIE", "PBS_JOBID")
HINTS = ("PBS_JOBID",)
VARIABLES = ()
RUN_VARIABLE = "PBS_JOBCOOKIE"
