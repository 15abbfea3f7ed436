"""A record as rows. tests/simulated/test_waste.py has what the hooks and `sweep` record."""

import json
from pathlib import Path

import pytest

from jobreaper.schedulers.slurm import step_reports
from jobreaper.spool import reading, record, rows
from jobreaper.spool.rows import LeftRow

OLD = reading.read(str(Path(__file__).with_name("format-1.jsonl")))
START, END = OLD.of_kind("start")[0], OLD.of_kind("end")[0]
DAEMON = next(each for each in OLD.leftovers() if each["detached"])


def event(kind, **fields):
    return {"event": kind, "time": END["time"] - 1, "uptime": END["uptime"] - 1, **fields}


def with_only(*events, **end):
    assert all(map(record.is_event, events))
    return OLD._replace(events=[START, *events, {**END, "how": "exited", **end}])


def reaped(omitted, **fates):
    counts = {**dict.fromkeys(record.FATES, 0), **fates}
    return event("reaped", fates=counts, omitted=omitted, unread=[])


def test_an_earlier_releases_record_gives_what_it_holds_and_no_noughts():
    job, left = rows.of(OLD)
    assert (job.label, job.user, job.queue, job.exit_status) == ("2", "ana", "all.q", 143)
    assert (job.counts_as_job, job.group, job.account) == (True, None, None)
    unmeasured = dict.fromkeys(("cpu_rate", "cpu_seconds", "byte_seconds", "devices"))
    assert left == [LeftRow("process", "cache-daemon", "ended", False, 1, 8982528, **unmeasured)]


@pytest.mark.parametrize(("detached", "number"), [(True, 700), (False, None)])
def test_what_it_omits_counts_unless_that_may_be_the_jobs_own(detached, number):
    found = with_only({**DAEMON, "detached": detached}, reaped(700, ended=701))
    assert {row.program: row.number for row in rows.left_by(found)}.get(None) == number


def test_omitted_processes_that_a_later_run_lists_count_once():
    first = [{**DAEMON, "fate": "observed"}, reaped(2, observed=3)]
    later = [{**DAEMON, "pid": DAEMON["pid"] + number} for number in range(3)]
    [row] = rows.left_by(with_only(*first, *later, reaped(0, ended=3)))
    assert (row.fate, row.number) == ("ended", 3)


def test_only_what_an_entry_spared_is_a_spared_leak():
    vetoed = {**DAEMON, "fate": "spared", "pid": 1, "name": "sshd"}
    found = with_only(vetoed, {**DAEMON, "fate": "spared", "spare": "caches"})
    assert [(row.program, row.fate) for row in rows.left_by(found)] == [("cache-daemon", "spared")]


def test_the_owners_word_stays_apart_and_she_cannot_tell_of_hours():
    hers = {**DAEMON, "pid": 1, "cpu_rate": 1.5, "devices": ["/dev/mx0"]}
    use = {"name": "x", "fate": "observed", "cpu_seconds": 9, "byte_seconds": 9, "devices": []}
    report = {"step": "batch", "events": [hers, event("use", programs=[use])]}
    told = step_reports.parse(f"done 1 {json.dumps(report)}".encode(), 0, END["uptime"])
    left = rows.left_by(with_only(*told.events, DAEMON))
    assert [(r.owners_word, r.number, r.cpu_rate, r.cpu_seconds, r.devices) for r in left] == [
        (True, 1, 1.5, None, ("/dev/mx0",)),
        (False, 1, None, None, None),
    ]


@pytest.mark.parametrize("odd", ["1", [1], {}, None, float("nan"), 1e300])
def test_a_damaged_measure_is_not_known(odd):
    damaged = {**DAEMON, "cpu_rate": odd, "devices": odd}
    [row] = rows.left_by(with_only(damaged, {**reaped(0, ended=1), "omitted_leaks": odd}))
    assert (row.number, row.cpu_rate, row.devices) == (1, None, None)


def test_mounts_and_files_count_once_and_only_if_tied_to_the_job():
    mount = {"path": "/m", "type": "fuse.sshfs", "tie": "server", "fate": "served"}
    file = {"kind": "file", "name": "/tmp/a", "size": 10, "tie": "held", "removed": False}
    found = with_only(
        event("mounts", mounts=[mount, {**mount, "path": "/n", "tie": ""}]),
        event("mounts", mounts=[{**mount, "fate": "detached"}]),
        event(
            "temporary",
            objects=[file, {**file, "name": "/tmp/b"}, {**file, "name": "c", "tie": ""}],
        ),
        event("shared", objects=[{**file, "kind": "sem", "removed": True}]),
    )
    assert [(row.kind, row.fate, row.number, row.size_bytes) for row in rows.left_by(found)] == [
        ("mount", "removed", 1, None),
        ("file", "left", 2, 20),
        ("shared-memory", "removed", 1, None),
    ]


@pytest.mark.parametrize(
    ("pid", "from_job", "sender"), [(9, False, ("pkill", 0)), (9, True, None), (0, False, None)]
)
def test_a_sender_is_a_process_outside_the_job(pid, from_job, sender):
    seen = event(
        "witnessed",
        signal="KILL",
        sender={"pid": pid, "name": "pkill", "uid": 0},
        from_job=from_job,
        target={"pid": 5, "name": "sh", "role": "job"},
    )
    job = rows.of(with_only(seen, exit_status=137, signal="KILL")).job
    assert (job.cause, job.sender, job.sender_uid) == ("signal", *(sender or (None, None)))


def test_another_nodes_record_has_leaks_but_is_no_job():
    job, left = rows.of(OLD._replace(events=[{**START, "first_node": False}, DAEMON, END]))
    assert (job.counts_as_job, job.cause, len(left)) == (False, None, 1)
