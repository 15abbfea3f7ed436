"""A sweep's work on files: the spool, logins' claims, and scratch folders."""

from __future__ import annotations

from collections.abc import Iterator

from jobreaper.kernel import proc
from jobreaper.logins import claims
from jobreaper.policy import Policy
from jobreaper.report import text
from jobreaper.residue import scratch
from jobreaper.spool import expiry, live
from jobreaper.upkeep.census import Census
from jobreaper.upkeep.memo import Deed, Memo

_PATIENCE = 60.0


def spool(policy: Policy, memo: Memo, *, dry_run: bool) -> Iterator[Deed]:
    watches = live.load_all()
    would = "would have " if dry_run else ""
    if memo.boot_id != proc.boot_id():
        if count := expiry.close_from_before_boot(policy.spool, dry_run=dry_run):
            closed = text.counted(count, "record")
            yield Deed(None, f"{would}closed {closed} from before the last boot")
        memo.boot_id = proc.boot_id()
    if count := expiry.write_refused_ends(dry_run=dry_run):
        closed = f"{would}closed {text.counted(count, 'record')}"
        yield Deed(None, f"{closed} whose end the spool had refused")
    if count := expiry.expire(policy, watches, dry_run=dry_run):
        yield Deed(None, f"{would}expired {text.counted(count, 'record')}")


def login_claims(census: Census, *, dry_run: bool) -> None:
    if dry_run:
        return
    claims.reclaim_folders()
    for uid in claims.claimants():
        claims.prune(uid, census.logins_of(uid))


def scratch_folders(*, dry_run: bool) -> Iterator[Deed]:
    links = scratch.abandoned([watch.job for watch in live.load_all() if watch.state != live.ENDED])
    if links and dry_run:
        yield Deed(None, f"would remove {text.counted(len(links), 'scratch folder')}")
    elif links:
        left = scratch.catch_up(links, _PATIENCE)
        if removed := len(links) - len(left):
            yield Deed(None, f"removed {text.counted(removed, 'scratch folder')}")
        for path in left:
            why = "a mount or another's folder in it, or just its size"
            yield Deed(None, f"{path} is still in the trash beside it, for {why}", undone=True)
