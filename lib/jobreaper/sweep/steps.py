"""The steps of a sweep, in order. A sweep may run beside a hook, as both claim a job first."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.lifecycle import owner_report
from jobreaper.ps import listing, monitoring
from jobreaper.ps.table import ProcessTable
from jobreaper.reaping import patterns
from jobreaper.report import log
from jobreaper.state import copies_due, job_files
from jobreaper.state.counters import Counters
from jobreaper.state.last_sweep import Action, LastSweep
from jobreaper.sweep import (
    Sweep,
    counting,
    held_up_jobs,
    lost_jobs,
    lost_logins,
    mended_policy,
    old_files,
    owners_groups,
    rule_actions,
    schedulers_word,
    snapshots,
    stray_use,
    waiting_events,
)

_PATIENCE = 60.0
_MOST_LOGGED = 20


def run(policy: Policy, *, dry_run: bool) -> list[Action]:
    if os.geteuid() != 0:
        raise Failure("this needs root; `jobreaper ps --rogue` does not")
    with job_files.claim([] if dry_run else ["sweep"], _PATIENCE) as claimed:
        if not claimed and not dry_run:
            raise Failure("another sweep is still at work")
        actions = _run_steps(policy, dry_run)
    # A timer shows nobody its output.
    if undone := [action._asdict() for action in actions if action.undone and not dry_run]:
        log.write(policy.log, "warning", "sweep_left_undone", undone=undone[:_MOST_LOGGED])
    return actions


def show_broken_policy(metrics_file: str) -> None:
    """In place of a sweep. With no file given, in that of the last one."""
    with suppress(Failure, OSError):
        if path := metrics_file or LastSweep.load().metrics_file:
            monitoring.show_broken_policy(path)


def _run_steps(policy: Policy, dry_run: bool) -> list[Action]:
    started, faults = lost_jobs.start_records(policy, dry_run=dry_run)
    sweep = Sweep(policy, ProcessTable(policy), LastSweep(), dry_run=dry_run)
    sweep.actions += faults
    try:
        sweep.last = LastSweep.load()
    except Failure as error:
        sweep.tell(None, str(error))
    for doubt in sweep.table.doubts:
        sweep.tell(None, doubt, undone=True)
    steps: list[Callable[[Sweep], None]] = [
        lost_jobs.continue_supervisors,
        waiting_events.write,
        stray_use.add_up,  # before a stray whose time is up is reaped
        partial(lost_jobs.finish, started=started),
        mended_policy.settle_observed,
        held_up_jobs.reap,
        lost_logins.finish,
        rule_actions.apply,
        snapshots.take,
        snapshots.note_signals,
        schedulers_word.keep,
        owners_groups.keep,
        _retry_copies,
        counting.count,  # before records expire
        old_files.tidy_spool,
        old_files.tidy_overflow,
        old_files.tidy_login_claims,
        old_files.tidy_scratch_folders,
        _write_metrics,
        _save_for_next_sweep,
    ]
    for step in steps:
        try:
            step(sweep)
        except (Failure, OSError) as error:  # no step may stop the others, as on a full disk
            sweep.tell(None, str(error), undone=True)
    for doubt in patterns.matcher.doubts():
        sweep.tell(None, doubt, undone=True)
    return sweep.actions


def _retry_copies(sweep: Sweep) -> None:
    if not sweep.dry_run:
        owner_report.refresh_copies(copies_due.to_try_again(), sweep.policy)


def _write_metrics(sweep: Sweep) -> None:
    policy, table = sweep.policy, sweep.table
    if policy.metrics_file and not sweep.dry_run:
        if sweep.actions and not table.doubts:
            table = ProcessTable(policy)  # the steps may have ended processes
        counters = None
        with suppress(Failure, OSError):  # the step that counts has told of it
            counters = Counters.load()
        monitoring.write(
            policy.metrics_file, listing.rows_of(table, policy), table.doubts, counters
        )


def _save_for_next_sweep(sweep: Sweep) -> None:
    if not sweep.dry_run:
        sweep.last.swept = sweep.table.taken
        sweep.last.metrics_file = sweep.policy.metrics_file
        sweep.last.save()
