"""Which run of a job a line of the server's is about. The lab's tables have the plain cases."""

import os
import time

import pytest

from jobreaper.schedulers.base import RecordedEnd
from jobreaper.schedulers.htcondor import schedd
from jobreaper.schedulers.sge import qmaster
from jobreaper.schedulers.torque import requests

START = 1_798_558_000
END = RecordedEnd("7", "", 1000, START, START + 102, 143, "unknown", START + 100, "", True)
RESCHEDULED = "W|job 7.1 failed on host node1 rescheduling because: manual/auto rescheduling"
REGISTERED = "I|ben has registered the job 7 for deletion"


def stamp(seconds):
    return time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(START + seconds))


def told(answer):
    return answer and (answer.cause, answer.cancelled_by)


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ({100: REGISTERED}, ("deleted", "ben")),
        ({}, ("deleted", "")),
        ({99: RESCHEDULED, 101: REGISTERED}, ("requeued", "")),
        ({-3: RESCHEDULED, 100: REGISTERED}, ("deleted", "ben")),
        ({3700: RESCHEDULED}, None),
        ({99: "W|rescheduling job 7.1"}, ("requeued", "")),
        ({114: "W|rescheduling job 7.1"}, None),
        ({-900: REGISTERED}, None),
        ({100: REGISTERED.replace("7", "77")}, ("deleted", "")),
        ({100: "I|ben has registered the job-array task 7.2 for deletion"}, ("deleted", "")),
        ({100: f"W|job 9.1 failed because: {stamp(100)}|a|b|{REGISTERED}"}, ("deleted", "")),
    ],
    ids=[
        *("qdel", "qdel at log_warning", "deleted once requeued", "the run before was requeued"),
        *("another time zone", "rescheduled for a fault", "rescheduled a while later"),
        *("an id used before", "another job", "another task", "her own text"),
    ],
)
def test_the_qmasters_messages(tmp_path, messages, expected):
    write_messages(tmp_path, {-1000: "I|starting up", **messages})
    assert told(*qmaster.explain([END], str(tmp_path))) == expected


@pytest.mark.parametrize("doubt", ["a former qmaster", "rotated", "no log of the execd"])
def test_silence_proves_no_deletion(tmp_path, doubt):
    write_messages(tmp_path, {200 if doubt == "rotated" else -1000: "I|starting up"})
    if doubt == "a former qmaster":
        os.utime(tmp_path / "heartbeat", (START - 900, START - 900))
    end = END._replace(log_was_read=doubt != "no log of the execd")
    assert qmaster.explain([end], str(tmp_path)) == [None]


def write_messages(folder, messages):
    (folder / "bootstrap").write_text(f"Version: 6.2\r\nqmaster_spool_dir\t{folder}\r\n")
    (folder / "heartbeat").touch()
    os.utime(folder / "heartbeat", (START + 110, START + 110))
    lines = (f"{stamp(at)}|worker|node1|{text}\n" for at, text in messages.items())
    (folder / "messages").write_text("".join(lines))


def entry(failed, started=START, ended=START + 101, pe="NONE", request="", task="NONE"):
    fields = {5: 7, 8: START - 50, 9: started, 10: ended, 11: failed, 33: pe, 39: request, 41: task}
    return ":".join(str(fields.get(number, 0)) for number in range(45)) + "\n"


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (entry(100), "deleted"),
        (entry(100, pe="mpi"), None),
        (entry(100, task="1.node2"), None),
        (entry(0), None),
        (entry(37, request="-l h_rt=100,h_vmem=1G"), "time-limit"),
        (entry(37, request="-l h_rt=3600,h_vmem=1G"), "unknown"),
        (entry(25, 0, 0), None),
        (entry(25, 0, 0) + entry(100, START + 110, START + 120), "requeued"),
        (entry(100, started="x"), None),
    ],
)
def test_grid_engines_accounting(tmp_path, entries, cause):
    (tmp_path / "accounting").write_text(f"# Version: 8.1.9\n{entries}")
    (answer,) = qmaster.explain([END], str(tmp_path))
    assert (answer and answer.cause) == cause


def test_a_runs_own_entry_is_no_later_run_when_the_clock_was_set_back(tmp_path):
    (tmp_path / "accounting").write_text(entry(100, START, START + 102))
    end = END._replace(ordered=END.ordered - 3600, ended=END.ended - 3600)
    assert qmaster.explain([end], str(tmp_path)) == [None]


@pytest.mark.parametrize(
    ("folder", "lines", "expected"),
    [
        ("server_logs", {100: "Job deleted at request of ben@login"}, ("deleted", "ben")),
        ("server_logs", {100: "Job Rerun at request of root@node1"}, ("requeued", "root")),
        ("server_logs", {-1: "Job Rerun at request of root@node1"}, None),
        ("server_logs", {200: "Job deleted at request of ben@login"}, None),
        ("server_priv/accounting", {100: "D;7.node1;requestor=ben@login"}, ("deleted", "ben")),
        ("server_priv/accounting", {100: "R;7.node1;"}, ("requeued", "")),
        ("server_priv/accounting", {100: "D;7[1].node1;requestor=ben@login"}, None),
    ],
)
def test_torques_files(tmp_path, folder, lines, expected):
    head = ".123;08;PBS_Server.9;Job;7.node1;" if folder == "server_logs" else ";"
    (tmp_path / folder).mkdir(parents=True)
    day = time.strftime("%Y%m%d", time.localtime(END.ended))
    text = "".join(f"{stamp(at)}{head}{line}\n" for at, line in lines.items())
    (tmp_path / folder / day).write_text(text)
    assert told(*requests.by_files([END], [str(tmp_path)])) == expected


@pytest.mark.parametrize(
    ("state", "starts", "started", "completed", "cause"),
    [
        ("C", 1, 0, 103, "unknown"),
        ("C", 2, 0, 103, "unknown"),
        ("C", 2, 103, 104, "requeued"),
        ("C", 2, 102, 103, None),
        ("C", 1, 0, 900, None),
        ("H", 1, 0, 0, "requeued"),
        ("R", 1, 0, 0, None),
    ],
)
def test_torques_qstat(state, starts, started, completed, cause):
    status = (
        f"<job_state>{state}</job_state><start_count>{starts}</start_count>"
        f"<start_time>{START + started}</start_time><comp_time>{START + completed}</comp_time>"
    )
    answer = requests.by_status(END, status)
    assert (answer and answer.cause) == cause


@pytest.mark.parametrize(
    ("ad", "expected"),
    [
        ({"JobStatus": 3, "RemoveReason": "via condor_rm (by user ben)"}, ("deleted", "ben")),
        ({"JobStatus": 3, "RemoveReason": "PeriodicRemove was TRUE"}, ("deleted", "")),
        ({"JobStatus": 3, "LastJobStatus": 1}, None),
        ({"JobStatus": 5, "HoldReasonCode": 1}, ("held", "")),
        ({"JobStatus": 5, "HoldReasonCode": 34}, ("memory-limit", "")),
        ({"JobStatus": 1, "LastVacateTime": START + 50}, ("preempted", "")),
        ({"JobStatus": 1, "LastJobStatus": 5, "LastVacateTime": START + 50}, None),
        (
            {"JobStatus": 3, "NumShadowStarts": 2, "JobCurrentStartDate": START + 60},
            ("preempted", ""),
        ),
        ({"NumHolds": 1, "NumShadowStarts": 2, "JobCurrentStartDate": START + 60}, None),
        ({"JobStatus": 4, "ExitCode": 137}, None),
    ],
)
def test_an_ad_of_htcondors(ad, expected):
    usual = {"LastJobStatus": 2, "NumShadowStarts": 1, "JobCurrentStartDate": START}
    assert told(schedd.explain(END, {**usual, **ad})) == expected
