"""End all that a batch job started, and nothing else."""

__version__ = "0.2.0"
