"""The admin's rules for helper processes: which processes break them. Pure but for the clock."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from jobreaper.kernel import proc
from jobreaper.light_typing import NamedTuple
from jobreaper.model import NAME_LENGTH, Process, ProcessId
from jobreaper.policy import Rule
from jobreaper.upkeep.census import LIVE, SYSTEM, UNKNOWN, Entry

_MANAGER = "globus-job-manager"[:NAME_LENGTH]


class Breach(NamedTuple):
    rule: Rule
    uid: int
    processes: list[Process]


def possible_managers(entries: Iterable[Entry]) -> list[Process]:
    """By name alone, so that a node with none loads nothing of Globus's."""
    return [entry.process for entry in entries if entry.process.name == _MANAGER]


def breaches(
    rules: Iterable[Rule],
    entries: Sequence[Entry],
    commands: Mapping[ProcessId, str],
    finished: Collection[ProcessId] = (),
) -> Iterator[Breach]:
    """`finished` are the job managers whose jobs have all left the queue."""
    for rule in rules:
        by_user = defaultdict(list)
        has_limit = rule.max_age is not None or rule.max_count is not None
        for entry in entries:
            if rule.jobs_gone and entry.process.id not in finished:
                continue
            if _is_subject(rule, entry) and _matches(rule, entry.process, commands):
                by_user[entry.process.uid].append(entry.process)
        for uid, processes in by_user.items():
            processes.sort(key=lambda each: (each.start, each.pid))
            surplus = 0 if rule.max_count is None else len(processes) - rule.max_count
            over = [
                process
                for position, process in enumerate(processes)
                if position < surplus
                or (rule.jobs_gone and not has_limit)
                or (rule.max_age is not None and proc.age(process) > rule.max_age)
            ]
            if over:
                yield Breach(rule, uid, over)


def _is_subject(rule: Rule, entry: Entry) -> bool:
    """Never root's or the system's, nor ourselves; a job's only if the rule says so."""
    if (
        entry.verdict == SYSTEM
        or entry.process.uid == 0
        or entry.process.pid in proc.own_ancestors()
    ):
        return False
    return rule.in_jobs or not (entry.verdict in (LIVE, UNKNOWN) or entry.may_be_a_jobs)


def _matches(rule: Rule, process: Process, commands: Mapping[ProcessId, str]) -> bool:
    command = commands.get(process.id)
    if rule.command and (command is None or not re.search(rule.command, command)):
        return False
    if len(rule.program) <= NAME_LENGTH:
        return rule.program in ("", process.name)
    # The kernel has cut the name short; a script's is in its second word.
    words = (word.rpartition("/")[2] for word in (command or "").split()[:3])
    return process.name == rule.program[:NAME_LENGTH] and rule.program in words
