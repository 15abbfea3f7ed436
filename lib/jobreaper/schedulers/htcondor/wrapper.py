"""USER_JOB_WRAPPER, as the owner: leaves a notice of the job, and tags it."""

from __future__ import annotations

import os

from jobreaper.kernel import proc, tag
from jobreaper.model import GRACE_VARIABLE, digest
from jobreaper.schedulers.htcondor import ad, adapter, notices


def prepare(top: int, starter: int) -> str:
    """`top` is about to become the job. Gives its GlobalJobId. Raises if it cannot be tagged."""
    # The starter's pid, its time of birth and a random number, which `hidepid` does not hide.
    births = sorted(
        value
        for name, value in os.environ.items()
        if name.startswith("_CONDOR_ANCESTOR_") and value.startswith(f"{starter}:")
    )
    if not births or not adapter.read_notes():  # in a pid namespace of its own, or no longer wired
        return ""
    notice = notices.Notice(
        os.getuid(),
        notices.name_for(digest(" ".join(births))),
        starter,
        proc.identify(top).start,
        ad.read(os.environ["_CONDOR_JOB_AD"]),
        os.environ.get(GRACE_VARIABLE, ""),
    )
    notices.leave(notice)  # first: a tag that root does not know would pass for another job's
    tag.apply(top, notice.tag)
    return notice.names.global_id
