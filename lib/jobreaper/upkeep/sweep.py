"""`sweep`: do what no hook came to do. It may run beside a hook; each job is claimed first."""

from __future__ import annotations

import os
from functools import partial

from jobreaper import log
from jobreaper.errors import Failure
from jobreaper.kernel import witness
from jobreaper.policy import Policy
from jobreaper.schedulers import standing
from jobreaper.spool import live
from jobreaper.upkeep import enforcement, finishing, metrics, portraits, snapshots, tidying
from jobreaper.upkeep.census import LIVE, UNKNOWN, Census
from jobreaper.upkeep.memo import Deed, Memo

_PATIENCE = 60.0
_MOST_LOGGED = 20


def run(policy: Policy, *, dry_run: bool) -> list[Deed]:
    if os.geteuid() != 0:
        raise Failure("this needs root; `jobreaper ps --rogue` does not")
    with live.claim([] if dry_run else ["sweep"], _PATIENCE) as claimed:
        if not claimed and not dry_run:
            raise Failure("another sweep is still at work")
        deeds = _Sweep(policy, dry_run).run()
    # A timer shows nobody its output.
    if undone := [deed._asdict() for deed in deeds if deed.undone and not dry_run]:
        log.write(policy.log, "warning", "sweep_left_undone", undone=undone[:_MOST_LOGGED])
    return deeds


class _Sweep:
    def __init__(self, policy: Policy, dry_run: bool) -> None:
        self._policy = policy
        self._dry_run = dry_run
        self._deeds: list[Deed] = []
        self._begun = finishing.start_records(policy, self._deeds, dry_run=dry_run)
        self._census = Census()
        self._memo = Memo.load()
        self._deeds += [Deed(None, doubt, undone=True) for doubt in self._census.doubts]

    def run(self) -> list[Deed]:
        policy, census, memo, dry_run = self._policy, self._census, self._memo, self._dry_run
        finisher = finishing.Finisher(census, policy, memo, self._deeds, dry_run=dry_run)
        # No step may keep the others from their work, least of all on a full disk.
        for step in (
            finisher.mend_supervisors,
            partial(finisher.finish_watched, self._begun),
            finisher.finish_logins,
            self._keep_to_rules,
            self._take_snapshots,
            self._hear_witness,
            lambda: self._deeds.extend(tidying.spool(policy, memo, dry_run=dry_run)),
            partial(tidying.login_claims, census, dry_run=dry_run),
            lambda: self._deeds.extend(tidying.scratch_folders(dry_run=dry_run)),
            self._write_metrics,
            self._save_memo,
        ):
            try:
                step()
            except (Failure, OSError) as error:
                self._deeds.append(Deed(None, str(error), undone=True))
        return self._deeds

    def _keep_to_rules(self) -> None:
        self._deeds += enforcement.run(
            self._census, self._policy, self._memo, dry_run=self._dry_run
        )

    def _take_snapshots(self) -> None:
        if not self._dry_run:
            members = [e for e in self._census.entries if e.verdict in (LIVE, UNKNOWN)]
            snapshots.take(self._census.with_standing(standing.LIVE), members, self._memo)

    def _hear_witness(self) -> None:
        if self._dry_run:
            return
        if not self._policy.signal_witness:
            witness.turn_off()
        elif witness.turn_on():
            snapshots.note_signals(
                self._census.with_standing(standing.LIVE), self._census.entries, self._memo
            )

    def _write_metrics(self) -> None:
        if self._policy.metrics_file and not self._dry_run:
            after = Census() if self._deeds and not self._census.doubts else self._census
            metrics.write(
                self._policy.metrics_file, portraits.draw(after, self._policy), after.doubts
            )

    def _save_memo(self) -> None:
        if not self._dry_run:
            self._memo.swept = self._census.taken
            self._memo.save()
