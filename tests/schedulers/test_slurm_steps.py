"""What root makes of a TaskEpilog's report, which the job's owner can write herself."""

import json
import os
import time
from types import SimpleNamespace

import pytest

from jobreaper.config import grace
from jobreaper.model import Stage
from jobreaper.schedulers.slurm import (
    node,
    progress,
    server,
    step_notes,
    step_reports,
    task_epilog,
    task_notes,
)
from jobreaper.spool import entries, record
from jobreaper.spool.record import Record

LEFTOVER = {
    "event": "leftover",
    "time": 1.0,
    "uptime": 15.0,
    "pid": 7,
    "start": 70,
    "ppid": 1,
    "uid": 2001,
    "name": "redis",
    "command": "redis",
    "state": "S",
    "cpu_seconds": 0.5,
    "rss_bytes": 9,
    "evidence": ["cgroup"],
    "detached": True,
    "fate": "ended",
    "reason": "",
    "signal": "TERM",
    "seconds": 0.1,
}


def parsed(*events, **fields):
    report = json.dumps({"step": "batch", "events": events, **fields})
    return step_reports.parse(f"begun 5\ndone 5 {report}\n".encode(), 10.0, 20.0)


def test_a_report_becomes_events_that_are_marked_as_her_word():
    told = parsed(LEFTOVER)
    leftover, reaped = told.events
    assert told.is_whole and all(map(record.is_event, told.events))
    assert (leftover["name"], leftover["step"], reaped["fates"]["ended"]) == ("redis", "batch", 1)
    assert leftover["owners_word"] and reaped["owners_word"]


@pytest.mark.parametrize(
    "event",
    [
        {"event": "end", "how": "exited", "exit_status": 0},
        {"event": "order", "cause": "oom", "text": "", "advice": ""},
        {"event": "fault", "error": "x"},
        {**LEFTOVER, "fate": "stuck"},
        {**LEFTOVER, "cpu_seconds": float("nan")},
        {**LEFTOVER, "pid": "7"},
    ],
)
def test_she_can_add_no_end_cause_fault_or_stuck_process(event):
    assert parsed({"time": 1.0, "uptime": 15.0, **event}).events == []


def test_her_fields_times_and_numbers_are_bounded():
    wild = {**LEFTOVER, "uptime": 1e9, "command": "x" * 999, "part": "ssh", "owners_word": False}
    *listed, reaped = parsed(*[wild] * 600).events
    assert (len(listed), reaped["omitted"]) == (entries.MAX_LEFTOVERS, 100)
    assert (listed[0]["uptime"], len(listed[0]["command"])) == (20.0, 400)
    assert listed[0]["owners_word"] and "part" not in listed[0]


def test_her_word_on_a_process_never_replaces_roots():
    roots = {**LEFTOVER, "fate": "stuck"}
    assert Record("", {}, [roots, *parsed(LEFTOVER).events]).leftovers() == [roots]


@pytest.mark.parametrize(
    "done",
    [b"", b"done 6 {}", b"done 5 [", b"done 5 3", b"done 5 \xff", b"done 5 " + b"[" * 9999],
    ids=range(6),
)
def test_a_task_epilog_that_began_and_gave_no_report_leaves_a_gap(done):
    assert step_reports.parse(b"begun 5\n" + done, 10.0, 20.0) == ([], [], False)


def test_reports_past_the_limit_leave_a_gap():
    assert not step_reports.parse(b"x" * (step_notes.MAX_BYTES + 1), 10.0, 20.0).is_whole


@pytest.mark.parametrize(
    ("seconds", "waits"), [(100, [2, 6, 10]), (4, [1, 3, 10]), (0, [0, 0, 10])]
)
def test_a_grace_is_shortened_to_fit_a_limit(seconds, waits):
    stages = (Stage("TERM", "launchers", 2), Stage("TERM", "all", 6), Stage("KILL", "all", 10))
    assert [stage.wait for stage in grace.within(stages, seconds)] == waits


@pytest.mark.parametrize(
    ("left", "seconds"),
    [("0:07", 7), ("1:00:00", 3600), ("2-00:00:01", 172801), ("UNLIMITED", None), ("INVALID", 0)],
)
def test_the_time_that_a_job_has_left(mocker, left, seconds):
    mocker.patch.object(server, "jobs", return_value=[["7", "RUNNING", left, "N/A"]])
    assert progress.of_job("7", 1) == (False, 0, seconds)


def test_how_long_slurm_has_been_ending_a_job(mocker):
    ended = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(1e9))
    mocker.patch.object(server, "jobs", return_value=[["7", "COMPLETING", "5:00", ended]])
    mocker.patch.object(progress.time, "time", return_value=1e9 + 12)
    assert progress.of_job("7", 1) == (True, 12, None)


TERMS = step_notes.Terms("pgid", 32, "/var/spool/slurmd", 30, 60)


@pytest.fixture
def owners_files(tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    monkeypatch.setattr(task_notes, "FOLDER", str(tmp_path / "run"))
    monkeypatch.setattr(step_notes, "_OWNERS_FILES", str(tmp_path / "var"))
    return tmp_path / "var"


def test_a_jobs_notes_last_from_its_prolog_to_its_epilog(owners_files):
    for job in ("7", "8"):
        step_notes.begin(job, os.getuid(), TERMS)
    (owners_files / "6").touch()  # from before a reboot
    step_notes.add("7", "group 40 41")
    assert (step_notes.terms_of("7"), step_notes.group_of("7", 40)) == (TERMS, 41)
    assert step_notes.read("7") == (owners_files / "7").read_bytes() == b"group 40 41\n"
    with step_notes.locked("7", 0) as first, step_notes.locked("7", 0) as second:
        assert (first, second) == (True, False)
    step_notes.remove("7")
    assert (step_notes.read("7"), os.listdir(owners_files)) == (None, ["8"])


@pytest.mark.parametrize(
    ("told", "whole_job", "limit"),
    [
        (progress.Progress(), False, ("", float("inf"))),
        (progress.Progress(seconds_left=65), False, ("TimeLimit", 60)),
        (progress.Progress(is_ending=True, ending_for=9), False, ("KillWait", 20)),
        (progress.Progress(is_ending=True, ending_for=99), False, ("KillWait", 0)),
        (progress.Progress(is_ending=True, ending_for=99), True, ("UnkillableStepTimeout", 30)),
    ],
)
def test_the_nearest_limit_on_a_grace(told, whole_job, limit):
    end = SimpleNamespace(_terms=TERMS, _progress=told)
    assert task_epilog._StepEnd._limit(end, whole_job=whole_job) == limit


def test_a_steps_topology_file_is_no_socket_of_a_dead_step(tmp_path):
    (tmp_path / "hwloc_topo_7.0.xml").touch()
    assert (node.steps(str(tmp_path), "7"), node.has_srun_step(str(tmp_path), "7")) == ([], False)
    (tmp_path / "node_1_7.0").touch()
    assert node.steps(str(tmp_path), "7") == [False]
    assert node.has_srun_step(str(tmp_path), "7")
