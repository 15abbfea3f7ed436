import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as some

from jobreaper.errors import Failure
from jobreaper.kernel import proc
from jobreaper.report import job_report
from jobreaper.spool import reading, record
from tests.spool import sample
from tests.support import REPOSITORY

FORMAT_1 = (REPOSITORY / "tests/spool/format-1.jsonl").read_bytes()


def test_a_record_of_format_1_opens_whole():
    found = record.parse(FORMAT_1, "x")
    summary = found.summary()
    assert (found.damaged_lines, len(found.events)) == (0, FORMAT_1.count(b"\n") - 1)
    assert (summary["user"], summary["how"], summary["exit_status"]) == ("ana", "terminated", 143)
    assert [each["signal"] for each in found.leftovers()].count("KILL") == 1


def test_cut_at_any_byte_it_keeps_every_whole_line():
    for length in range(FORMAT_1.index(b"\n", FORMAT_1.index(b"\n") + 1), len(FORMAT_1)):
        found = record.parse(FORMAT_1[:length], "x")
        assert len(found.events) == FORMAT_1[: length + 1].count(b"\n") - 1
        assert length % 7 or job_report.tell(found)


def test_a_torn_line_does_not_take_the_next_with_it(tmp_path):
    journal, path = sample.write(tmp_path, closed=False)
    with path.open("a") as file:
        file.write('{"event": "sig')
    journal.add("end", how="exited", exit_status=0)
    journal.flush()
    found = reading.read(str(path))
    assert (found.state(), found.damaged_lines) == ("ended", 1)


anything = some.recursive(
    some.none() | some.integers() | some.floats() | some.text(),
    lambda inner: some.lists(inner, max_size=3) | some.dictionaries(some.text(), inner, max_size=2),
    max_leaves=4,
)


@given(some.data())
def test_a_forged_field_gives_plain_text_and_no_crash(data):
    events = [json.loads(line) for line in FORMAT_1.splitlines()]
    event = data.draw(some.sampled_from(events[1:]))
    event[data.draw(some.sampled_from([*event, "fate", "part"]))] = data.draw(anything)
    found = record.parse("\n".join(map(json.dumps, events)).encode(), "x")
    assert all(line.isprintable() for line in job_report.tell(found, everything=True))


def test_a_later_format_is_refused_by_name():
    with pytest.raises(Failure, match="format 2 needs a later jobreaper"):
        record.parse(FORMAT_1.replace(b'"format":1', b'"format":2'), "x")


@pytest.mark.parametrize(("shift", "state"), [(0, "running"), (1, "stale")])
def test_a_supervisor_with_another_start_time_makes_it_stale(tmp_path, shift, state):
    """Case 13."""
    me = proc.identify(os.getpid())
    _, path = sample.write(tmp_path, closed=False, supervisors=[(me.pid, me.start + shift)])
    assert reading.read(str(path)).state() == state


@pytest.mark.skipif(os.geteuid() != 0, reason="only root refuses")
def test_root_does_not_write_to_a_spool_that_users_can_write_to(tmp_path, monkeypatch):
    elsewhere = tmp_path / "waiting"  # not in this machine's own /var/lib
    monkeypatch.setattr("jobreaper.spool.waiting._LASTING_FOLDER", str(elsewhere))
    tmp_path.chmod(0o1777)
    journal, path = sample.write(tmp_path)
    assert ("others than root can write" in journal.fault, path.exists()) == (True, False)


_ORDER_TO_KILL = {"signal": "TSTP", "means": "KILL", "action": "passed on"}


@pytest.mark.parametrize(
    ("events", "how", "words"),
    [
        ({}, "exited", "none left behind"),
        ({}, "unseen", "none seen"),
        ({"fault": {"error": "a hook crashed"}}, "exited", "none seen"),
        (
            {"received": {**_ORDER_TO_KILL, "sender": {"pid": 9, "uid": 0, "name": "execd"}}},
            "exited",
            "none seen",
        ),
    ],
)
def test_none_is_said_to_be_left_only_if_the_hooks_could_look(events, how, words):
    header, start = record.parse(FORMAT_1, "x").job, record.parse(FORMAT_1, "x").of_kind("start")[0]
    moment = {"time": start["time"], "uptime": start["uptime"]}
    told = {**events, "end": {"how": how, "exit_status": 0}}
    body = [start, *({"event": kind, **moment, **fields} for kind, fields in told.items())]
    assert f"Processes: {words}." in job_report.tell(record.Record("x", header, body))[2]
