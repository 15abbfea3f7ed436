"""What an environment says of an HTCondor job."""

from __future__ import annotations

from collections.abc import Mapping

from jobreaper.marks import Name
from jobreaper.model import mark

_SCRATCH = "_CONDOR_SCRATCH_DIR"


def of(environment: Mapping[str, str]) -> tuple[str, ...]:
    return (of_folder(environment[_SCRATCH]),) if environment.get(_SCRATCH) else ()


def job_named(environment: Mapping[str, str]) -> Name | None:
    """No variable holds the job's id."""
    return None


def of_folder(path: str) -> str:
    """Good only while the starter lives: the folder is named after its pid."""
    return mark(_SCRATCH, path.rpartition("/")[2])  # the path above may be spelt through a link
