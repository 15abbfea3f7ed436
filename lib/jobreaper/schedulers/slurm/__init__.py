"""Slurm."""

NAME = "slurm"
SUPERVISORS = ("slurmstepd",)
PROGRAMS = ("scontrol",)
SETTINGS = ("SLURM_CONF",)
# Not Slurm's own: in an ssh session those would change what srun and MPI libraries do.
FORWARDED = ("JOBREAPER_SLURM_JOB",)
HINTS = ("SLURM_JOB_ID",)
VARIABLES = ("SLURMD_NODENAME", "SLURM_SCRIPT_CONTEXT")
