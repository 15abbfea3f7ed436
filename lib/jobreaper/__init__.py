"""End all that a batch job started, and nothing else."""

__version__ = "0.1.0"
