import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as some

from jobreaper.errors import Failure
from jobreaper.kernel import proc
from jobreaper.report import story
from jobreaper.spool import find, record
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
        assert length % 7 or story.tell(found)


def test_a_torn_line_does_not_take_the_next_with_it(tmp_path):
    journal, path = sample.write(tmp_path, closed=False)
    with path.open("a") as file:
        file.write('{"event": "sig')
    journal.add("end", how="exited", exit_status=0)
    journal.flush()
    found = find.read(str(path))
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
    assert all(line.isprintable() for line in story.tell(found, everything=True))


def test_a_later_format_is_refused_by_name():
    with pytest.raises(Failure, match="format 2 needs a later jobreaper"):
        record.parse(FORMAT_1.replace(b'"format":1', b'"format":2'), "x")


@pytest.mark.parametrize(("shift", "state"), [(0, "running"), (1, "stale")])
def test_a_supervisor_with_another_start_time_makes_it_stale(tmp_path, shift, state):
    """Case 13."""
    me = proc.identify(os.getpid())
    _, path = sample.write(tmp_path, closed=False, supervisors=[(me.pid, me.start + shift)])
    assert find.read(str(path)).state() == state


@pytest.mark.skipif(os.geteuid() != 0, reason="only root refuses")
def test_root_does_not_write_to_a_spool_that_users_can_write_to(tmp_path):
    tmp_path.chmod(0o1777)
    journal, path = sample.write(tmp_path)
    assert ("others than root can write" in journal.fault, path.exists()) == (True, False)
