"""The policy's `spare` entries: which processes they cover, and until when.

Pure but for the time limit on a pattern.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from jobreaper import model
from jobreaper.config.policy import Rule, Spare
from jobreaper.kernel.proc import TICKS_PER_SECOND
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Exemption, Process, ProcessId, Spared
from jobreaper.reaping import rules

# For each entry that covers a process: what could not be checked, or "".
_Matches = dict[Spare, str]
_SLOW_PATTERN = "match with a pattern that took too long"


class Owner(NamedTuple):
    """What an entry may ask of a job, or of the user of a process in no job. None is not known."""

    uid: int
    user: str | None
    groups: Collection[str] | None = ()  # of those that the entries name
    account: str | None = ""
    queue: str | None = ""


class Candidate(NamedTuple):
    process: Process
    owner: Owner
    job: str  # its key; empty for a process in no job
    earlier: Spared  # when the time began to run, and what was spared then
    covered_by: str = ""  # the entry that spared it at a look a moment ago


def exemptions(
    entries: Sequence[Spare],
    candidates: Iterable[Candidate],
    commands: Mapping[ProcessId, str],
    now: int,
    ending: Collection[int] = (),
) -> dict[int, Exemption]:
    """By pid. Of several entries that cover a process, the longest counts.

    The pids in `ending` must end, as a deleted job's script must. What they have started is spared
    only by an entry that names its program or command.
    """
    elders: dict[int, tuple[str, _Matches]] = {}
    own_tree = set(ending)
    found = {}
    for candidate in sorted(candidates, key=lambda each: model.eldest_first(each.process)):
        process = candidate.process
        matches = {} if process.pid in ending else _matches(entries, candidate, commands, elders)
        if process.ppid in own_tree:
            own_tree.add(process.pid)
            matches = {entry: doubt for entry, doubt in matches.items() if _names_process(entry)}
        elders[process.pid] = (candidate.job, matches)
        each = (_exemption(entry, doubt, candidate) for entry, doubt in matches.items())
        if valid := [exemption for exemption in each if exemption.until > now]:
            found[process.pid] = max(valid, key=lambda one: (one.is_sure, one.until))
    return found


def needs_command(entry: Spare) -> bool:
    return bool(entry.command) or any(len(name) > model.NAME_LENGTH for name in entry.program)


def _matches(
    entries: Sequence[Spare],
    candidate: Candidate,
    commands: Mapping[ProcessId, str],
    elders: Mapping[int, tuple[str, _Matches]],
) -> _Matches:
    """What cannot be checked counts as a match: unknown is not empty."""
    inherited = _inherited(candidate, elders)
    matches = {}
    for entry in entries:
        checks = dict(_of_owner(entry, candidate.owner))
        if _names_process(entry) and inherited.get(entry.name) != "":
            is_named = _is_named(entry, candidate, commands)
            if is_named is False and entry.name in inherited:
                checks[inherited[entry.name]] = None
            else:
                checks[_SLOW_PATTERN if candidate.process.id in commands else "command"] = is_named
        if False not in checks.values():
            matches[entry] = next((key for key, fits in checks.items() if fits is None), "")
    return matches


def _of_owner(entry: Spare, owner: Owner) -> Iterator[tuple[str, bool | None]]:
    if entry.user and str(owner.uid) not in entry.user:
        yield "user", None if owner.user is None else owner.user in entry.user
    if entry.group:
        groups = owner.groups
        yield "group", None if groups is None else any(each in groups for each in entry.group)
    if entry.account:
        yield "account", None if owner.account is None else owner.account in entry.account
    if entry.queue:
        yield "queue", None if owner.queue is None else owner.queue in entry.queue


def _names_process(entry: Spare) -> bool:
    return bool(entry.program or entry.command)


def _is_named(entry: Spare, candidate: Candidate, commands: Mapping[ProcessId, str]) -> bool | None:
    process, programs = candidate.process, entry.program or ("",)
    if process.id not in commands and needs_command(entry):
        may_be = any(name[: model.NAME_LENGTH] in ("", process.name) for name in programs)
        return None if may_be else False
    as_rules = (Rule(entry.name, program, entry.command) for program in programs)
    answers = {rules.matches(rule, process, commands, candidate.owner.uid) for rule in as_rules}
    return None if None in answers else any(answers)


def _inherited(candidate: Candidate, elders: Mapping[int, tuple[str, _Matches]]) -> dict[str, str]:
    """The entries that cover it whatever its program, by name, each with any doubt."""
    process, earlier = candidate.process, candidate.earlier
    inherited = {}
    kin = [elders[pid] for pid in (process.ppid, process.sid) if pid in elders]
    kin = [(job, matches) for job, matches in kin if job == candidate.job]
    for _, matches in kin:
        inherited.update({entry.name: doubt for entry, doubt in matches.items()})
    # The stages left only what was spared, so an orphan that is younger descends from that.
    is_later = process.ppid not in elders and 0 < earlier.stages_ended <= process.start
    for name, identities in earlier.processes.items():
        if is_later or process.id in identities:
            inherited[name] = ""
    if candidate.covered_by:
        inherited[candidate.covered_by] = ""
    return inherited


def _exemption(entry: Spare, doubt: str, candidate: Candidate) -> Exemption:
    until = candidate.earlier.job_ended + int(entry.max_age * TICKS_PER_SECOND)
    reason = f"the policy's entry {entry.name}" + f", as its {doubt} is not known" * bool(doubt)
    return Exemption(reason, entry.name, until, is_sure=not doubt)
