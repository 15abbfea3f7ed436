"""What an environment says of a Slurm job."""

from __future__ import annotations

from collections.abc import Mapping

from jobreaper.marks import Name
from jobreaper.model import mark
from jobreaper.schedulers.slurm import FORWARDED, NAME


def of(environment: Mapping[str, str]) -> tuple[str, ...]:
    name = job_named(environment)
    return (name.mark,) if name else ()


def job_named(environment: Mapping[str, str]) -> Name | None:
    """Only slurmd sets its node's name. `sbatch` passes ours on from the job that submits."""
    if environment.get("SLURM_SCRIPT_CONTEXT", "").endswith("_slurmd"):
        return None  # a site's Prolog or Epilog has started it
    variable = "SLURM_JOB_ID" if "SLURMD_NODENAME" in environment else FORWARDED[0]
    job_id = environment.get(variable, "")
    return Name(NAME, job_id, "", job_id, of_job(job_id)) if is_id(job_id) else None


def is_id(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) <= 10


def of_job(job_id: str) -> str:
    return mark("SLURM_JOB", job_id)
