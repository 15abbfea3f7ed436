"""For a rule with `user_gone`: what users still run who have no job and no login on this node.

Any doubt leaves everybody alone.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.kernel import accounts, memory, proc, sessions
from jobreaper.model import Process, ProcessId
from jobreaper.ps import job_owners
from jobreaper.ps.table import ProcessTable
from jobreaper.reaping import mount_servers, presence, services
from jobreaper.reaping.spare_search import SpareSearch


def processes(
    table: ProcessTable, policy: Policy, doubts: list[str], *, look_again: bool = False
) -> set[ProcessId]:
    """The table is older than the question, so no job that it shows is missing from the answer.

    With `look_again`, a job or a login that has begun here while the question was out counts too.
    Raises NoComputeNode.
    """
    try:
        left = _left_by_owner(table, policy)
        if left:
            left = _without(left, set(job_owners.of_listed_jobs(table)))
        if left and look_again:
            later = ProcessTable(policy)
            left = _without(left, _present(later, _owners(later)))
    except (Failure, OSError) as error:
        doubts.append(f"no rule with user_gone was kept: {error}")
        return set()
    return {process.id for hers in left.values() for process in hers}


def _without(left: dict[int, list[Process]], uids: Collection[int]) -> dict[int, list[Process]]:
    return {uid: hers for uid, hers in left.items() if uid not in uids}


def _left_by_owner(table: ProcessTable, policy: Policy) -> dict[int, list[Process]]:
    """Of the users of whom this node itself shows no job and no login."""
    owners = _owners(table)
    # Under cgroup v1 the table lacks the unit of a process that has no login and no job's variable.
    with_units = [e.process._replace(service=proc.service_of(e.process.pid)) for e in table.entries]
    started_by = services.by_pid(with_units, table.node)
    found = [
        process
        for process, _, _ in table.rule_subjects()
        if process.uid in owners
        and not presence.must_stay(process, started_by.get(process.pid), table.node)
    ]
    if not found:
        return {}
    spared = _spared(table, policy, owners) if policy.spare else ()
    left: dict[int, list[Process]] = {}
    for process in (each for each in found if each.pid not in spared):
        left.setdefault(owners[process.uid], []).append(process)
    return _without(left, _present(table, owners))


def _spared(table: ProcessTable, policy: Policy, owners: dict[int, int]) -> set[int]:
    """The pids that an entry covers, with their containers and their users' FUSE servers."""
    whose = {e.process: owners[e.process.uid] for e in table.entries if e.process.uid in owners}
    # An entry that spares a user spares her subordinate uids.
    as_owners = [(process._replace(uid=owner), None) for process, owner in whose.items()]
    covered = SpareSearch(policy.spare, {}).exemptions(as_owners)
    needed = mount_servers.needed_by(covered, whose)
    return {*covered, *mount_servers.with_offspring(needed, whose)}


def _owners(table: ProcessTable) -> dict[int, int]:
    """The user whose each uid is: her own, or a subordinate one. A nameless uid has none."""
    uids = set(filter(table.node.accounts.is_persons, {e.process.uid for e in table.entries}))
    names = {uid: name for uid, name in accounts.names_of(uids).items() if name != str(uid)}
    known = accounts.read(names, ())
    owners = {uid: owner for uid in uids for owner in names if known.belongs_to(uid, owner)}
    return {**owners, **{uid: uid for uid in names}}


def _present(table: ProcessTable, owners: dict[int, int]) -> set[int]:
    if table.doubts:
        raise Failure("it is not known which jobs run here")
    node, every = table.node, [each.process for each in table.entries]
    uids = {job.uid for job in table.known.jobs if table.known.may_run(job)}
    uids.update(each.process.uid for each in table.rule_subjects() if each.in_job)
    uids.update(each.uid for each in every if presence.shows_login(each, node))
    servers = [each for each in every if presence.may_serve_login(each, node)]
    uids.update(_logging_in(servers, set(owners.values())))
    return {owners.get(uid, uid) for uid in uids}


def _logging_in(servers: Sequence[Process], uids: Collection[int]) -> set[int]:
    """A login that is just starting has no process of hers yet, but only one of root's."""
    in_session = {sessions.login_uid(each.pid) for each in servers}
    titles = memory.commands(each for each in servers if each.name.startswith("sshd"))
    # As in "sshd: ana [priv]", from the moment that she has given her name.
    named = {words[1] for words in map(str.split, titles.values()) if words[2:] == ["[priv]"]}
    names = accounts.names_of(uids)
    return {uid for uid in uids if uid in in_session or names[uid] in named}
