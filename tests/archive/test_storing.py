import itertools
import os
import signal
import subprocess
import sys
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jobreaper import archive
from jobreaper.archive import finding, schema, storing
from jobreaper.archive.storing import Copy
from jobreaper.errors import Failure, UsageError
from jobreaper.spool import reading, record, rows
from tests.archive.samples import BEGUN, FORMAT_1, copy, copy_of, events, sql
from tests.spool import sample
from tests.support import REPOSITORY

DAY = 86400.0


def counts(stored):
    return {name: count for name, count in vars(stored).items() if count}


def sizes(db):
    return [sql(db, f"SELECT count(*) FROM {table.name}")[0][0] for table in schema.OF_RECORDS]


def stored_rows(db):
    """Of an archive with one record."""
    with db.reading() as connection:
        job = connection.execute(schema.jobs.select()).mappings().one()
        left = connection.execute(schema.leftovers.select()).mappings().all()
    return rows.Rows(
        rows.JobRow(*map(job.get, rows.JobRow._fields)),
        [rows.LeftRow(*map(each.get, rows.LeftRow._fields)) for each in left],
    )


def test_a_record_of_format_1_comes_back_whole_with_its_rows(db):
    assert counts(storing.store(db, [Copy("/a", FORMAT_1)])) == {"new": 1}
    original = record.parse(FORMAT_1, "/a")
    assert finding.of_job(db, "2") == [original._replace(known_state="ended")]
    assert stored_rows(db) == rows.of(original)
    assert [each.program for each in stored_rows(db).left] == ["cache-daemon"]


def test_storing_again_doubles_nothing_even_under_another_path(db):
    storing.store(db, [copy(), copy()])
    assert counts(storing.store(db, [copy()._replace(path="/backup")])) == {"known": 1}
    assert sizes(db) == [1, 1, 1]


def test_the_stages_of_a_growing_record_may_come_in_any_order(db):
    for job_id, cuts in enumerate(itertools.permutations((500, -30, None))):
        whole = copy(job_id)
        for cut in cuts:
            storing.store(db, [whole._replace(content=whole.content[:cut])])
        expected = record.parse(whole.content, whole.path)._replace(known_state="ended")
        assert finding.of_job(db, str(job_id)) == [expected]
    assert sizes(db) == [6, 6, 6]


def test_a_closed_record_that_grows_gets_new_rows(db):
    storing.store(db, [copy()])
    owner = {"event": "owner", "time": BEGUN + 60, "uptime": 9999, "group": "physics"}
    assert counts(storing.store(db, [copy_of([*events(), owner])])) == {"grown": 1}
    assert sql(db, "SELECT group_name, number FROM leftovers") == [("physics", 1)]


def test_lines_that_a_node_has_lost_in_a_crash_are_kept(db):
    storing.store(db, [copy_of(events()[:4])])
    end = {**events()[-1], "how": "stale", "exit_status": None}
    for expected in ({"grown": 1}, {"known": 1}):
        assert counts(storing.store(db, [copy_of([*events()[:2], end])])) == expected
    [found] = finding.of_job(db, "2")
    assert [each["event"] for each in found.events] == ["start", "snapshot", "received", "end"]


def test_a_name_that_is_used_again_is_another_record(db):
    for each in (copy(), copy(begun=BEGUN + 50), copy(owner="bo"), copy(node="node2")):
        assert counts(storing.store(db, [each])) == {"new": 1}


def test_a_job_that_outlives_a_wipe_of_its_spool_has_one_record(db):
    header, *body = events()
    before = copy_of([header, *body[:2]], "running")
    after = copy_of([{**header, "time": BEGUN + 4}, *body[2:]], "ended")
    found = [counts(storing.store(db, [each])) for each in (before, after, after, before)]
    assert found == [{"new": 1}, {"grown": 1}, {"known": 1}, {"known": 1}]
    assert [each.events for each in finding.of_job(db, "2")] == [body]
    assert stored_rows(db) == rows.of(record.parse(copy().content, ""))


def test_a_record_turns_stale_on_its_nodes_word_and_never_back(db):
    for told, expected in [("running", "running"), ("stale", "stale"), ("running", "stale")]:
        storing.store(db, [copy_of(events()[:3], told)])
        assert finding.of_job(db, "2")[0].state() == expected


@pytest.mark.parametrize(
    "text", ["a\0b", "\udcff\ud800", "\ufffd0041", "'; --%s\\x00:a", "é" * 200]
)
def test_any_text_comes_back_as_it_was(db, text):
    found = events(name=text, owner=text, queue=text, node=text)
    for each in (event for event in found if event["event"] == "leftover"):
        each.update(name=text, devices=[text])
    storing.store(db, [sent := copy_of(found)], node=text, cursor=text)
    assert stored_rows(db) == rows.of(record.parse(sent.content, sent.path))
    assert [each.job["name"] for each in finding.newest(db, user=text)] == [text]
    assert finding.nodes(db)[text].cursor == text


def test_a_text_too_long_for_an_index_is_stored(db):
    text = os.urandom(9000).hex()
    storing.store(db, [copy(text, owner=text)])
    assert [(each.job["id"], each.job["owner"]) for each in finding.newest(db)] == [(text, text)]


def test_huge_numbers_break_no_sum(db):
    huge = (1 << 63) - 1
    for job_id in range(3):
        found = events(job_id, uid=huge)
        found[-1]["exit_status"] = -huge
        for each in (event for event in found if event["event"] == "leftover"):
            each.update(rss_bytes=huge, detached=True, name="same", cpu_rate=10**400)
        assert counts(storing.store(db, [copy_of(found)])) == {"new": 1}
    sums = "SELECT sum(uid), sum(cpu_rate), sum(number), sum(size_bytes) FROM leftovers"
    assert sql(db, sums) == [(None, None, 12, pytest.approx(12 * huge))]
    assert finding.of_job(db, "0")[0].summary()["exit_status"] == -huge


def test_no_value_of_any_field_keeps_other_records_out(db):
    odd = [None, True, "\0", -1, 1 << 62, 10**400, 1e-320, float("nan"), [], [[]], {"a": 1}]
    optional = ["account", "cancelled_by", "signal", "first_node", "devices", "cpu_rate", "sender"]
    places = [(line, field) for line, each in enumerate(events()) for field in (*each, *optional)]
    numbers = itertools.count(10)

    @settings(max_examples=40, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.tuples(st.sampled_from(places), st.sampled_from(odd)), max_size=8))
    def check(changes):
        found = events(next(numbers))
        for (line, field), value in changes:
            found[line][field] = value if field != "job" else found[line][field]
        good = next(numbers)
        storing.store(db, [copy_of(found), copy(good)])
        assert len(finding.of_job(db, str(good))) == 1

    check()


def test_a_damaged_record_is_named_and_the_rest_is_stored(db):
    stored = storing.store(db, [Copy("/torn", FORMAT_1[20:]), copy()], node="n", cursor="1")
    refused = ["/torn: not a record, or its first line is lost"]
    assert counts(stored) == {"new": 1, "refused": refused}


def test_a_stored_record_that_is_damaged_is_named(db):
    storing.store(db, [copy()])
    with db.writing() as connection:
        connection.execute(schema.contents.update().values(content=b"garbage"))
    for use in (lambda: storing.store(db, [copy()]), lambda: finding.of_job(db, "2")):
        with pytest.raises(Failure, match=r"0_sge_a\.jsonl is damaged"):
            use()


def test_a_later_format_stays_on_its_node_for_a_later_jobreaper(db):
    storing.note_heard(db, {"n": "1"})
    later = events(3)
    later[0]["format"] = 99
    with pytest.raises(storing.LaterFormat, match="format 99 needs a later jobreaper"):
        storing.store(db, [copy(), copy_of(later)], node="n", cursor="2")
    assert finding.nodes(db)["n"].cursor == "1"


def test_a_node_that_is_not_reached_keeps_its_cursor_and_when_it_was_heard(db):
    storing.store(db, [copy()], node="node1", cursor="7")
    before = finding.nodes(db)["node1"]
    storing.note_unreached(db, {"node1": "no reply", "node2": "refused"})
    after = finding.nodes(db)
    assert after["node1"]._replace(tried=0) == ("7", before.heard, 0, "no reply")
    assert after["node2"]._replace(tried=0) == ("", None, 0, "refused")
    storing.note_heard(db, {f"node{number}": "8" for number in range(1200)})
    assert sql(db, "SELECT count(heard), count(problem) FROM nodes") == [(1200, 0)]


def test_old_records_expire_and_do_not_come_back(db, policy, monkeypatch):
    monkeypatch.setattr(storing, "_AT_ONCE", 2)
    now = time.time()
    in_use = events(7, begun=now - 40 * DAY)
    in_use.append({"event": "use", "time": now - DAY, "uptime": 1e7, "programs": []})
    copies = [copy(job_id, begun=now - 31 * DAY) for job_id in range(5)]
    copies += [copy(6, begun=now - 29 * DAY), copy_of(in_use)]
    storing.store(db, copies)
    with archive.opened(policy._replace(archive_expire_after=30 * DAY), to_write=True) as shorter:
        assert storing.expire(shorter) == 5
        assert counts(storing.store(shorter, copies)) == {"expired": 5, "known": 2}
    assert [each.job["id"] for each in finding.newest(db)] == ["6", "7"]
    assert sizes(db) == [2, 2, 2]


def test_a_copied_spool_is_loaded_without_its_index(db, tmp_path):
    paths = [sample.write(tmp_path / "copy", str(job_id))[1] for job_id in range(3)]
    (tmp_path / "copy/index").unlink()
    os.mkfifo(paths[0].with_name("fifo.jsonl"))
    paths[0].with_name("empty.jsonl").touch()
    stored = storing.load(db, str(tmp_path / "copy"))
    assert (stored.new, len(stored.refused)) == (3, 2)
    assert finding.of_job(db, "1")[0].events == reading.read(str(paths[1])).events
    assert storing.load(db, str(tmp_path / "copy")).known == 3
    with pytest.raises(UsageError, match="not a spool"):
        storing.load(db, str(tmp_path))


def test_a_kill_at_any_statement_stores_all_or_nothing(policy):
    """Also while the archive is being created. Each try dies one statement later."""
    done = subprocess.run(_program("die_at_each_statement", policy), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *tries, last = done.stdout.splitlines()
    assert last == "0 cursor 2, 2 ended, 2 leftovers"
    assert list(dict.fromkeys(tries)) == [
        f"{-signal.SIGKILL} no archive",
        f"{-signal.SIGKILL} cursor None, 0 ended, 0 leftovers",
        f"{-signal.SIGKILL} cursor 1, 0 ended, 0 leftovers",
    ]


def test_several_at_once_create_one_archive_and_double_nothing(policy, spawn):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    writers = [spawn(*_program("store_when_told", policy), **pipes) for _ in range(3)]
    assert [each.stdout.readline() for each in writers] == ["ready\n"] * 3
    for each in writers:
        print(file=each.stdin, flush=True)
    assert sum(int(each.stdout.readline()) for each in writers) == 30
    with archive.opened(policy) as db:
        assert sizes(db) == [30, 30, 30]


def test_a_reader_sees_one_moment_and_holds_up_no_writer(db):
    with db.reading() as connection:
        assert connection.execute(schema.jobs.select()).all() == []
        storing.store(db, [copy()])
        assert connection.execute(schema.jobs.select()).all() == []
    assert sizes(db) == [1, 1, 1]


def _program(name, policy):
    paths = [str(REPOSITORY / "lib"), str(REPOSITORY)]
    code = (
        f"import sys; sys.path[:0] = {paths}; from tests.archive import writers; writers.{name}()"
    )
    return [sys.executable, "-c", code, policy.archive]
