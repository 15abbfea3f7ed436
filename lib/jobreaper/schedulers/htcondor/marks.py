"""What an environment says of an HTCondor job."""

from __future__ import annotations

from collections.abc import Mapping

from jobreaper.marks import Name


def of(environment: Mapping[str, str]) -> tuple[str, ...]:
    return ()


def job_named(environment: Mapping[str, str]) -> Name | None:
    return None
