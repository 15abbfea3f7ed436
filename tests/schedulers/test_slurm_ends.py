"""Slurm's words on an end, where no daemon here can be made to say them."""

import time

import pytest

from jobreaper.model import Job
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import Answer, RecordedEnd
from jobreaper.schedulers.slurm import accounting, adapter, ends, logs, server, statuses
from jobreaper.schedulers.slurm.conf import Conf
from jobreaper.spool import diagnosis, entries, reading
from tests.spool import sample

AT = "[2026-01-31T10:00:00.000] "
LAUNCH = "Launching batch job 7 for UID 2001"
CANCELLED = "[7.batch] error: *** JOB 7 ON n1 CANCELLED AT 2026-01-31T10:00:00"
FAILED = "[7.batch] stepd_cleanup: done with step "
JOB = Job("slurm", "7", 2001, "", 0, nodes=("n1",))


def judged(code, *messages, prefix=AT):
    lines = list(logs.parse([prefix + each for each in messages], "7"))
    ending = ends.judge(JOB, logs.Told(code), lines, {"event": "testimony", "readable": True})
    order = next((each["cause"] for each in ending.facts[1:]), None)
    return order, ending.exit_status


@pytest.mark.parametrize("prefix", [AT, ""], ids=["with times", "without"])
@pytest.mark.parametrize(
    "launch", [LAUNCH, "Launching batch JobId=7 SLUID=sEKNKTV3WPV500 for UID 2001"]
)
@pytest.mark.parametrize(
    "done", ["(rc[0xf]:Block device required, cleanup_rc[0x0]:No error)", "(step_rc: 15, slurm_rc"]
)
def test_the_phrases_of_later_versions(prefix, launch, done):
    order = f"{CANCELLED} DUE to SIGNAL Terminated ***"
    assert judged(0, launch, order, FAILED + done, prefix=prefix) == ("deleted", 143)
    assert judged(0, launch, prefix=prefix) == (None, 0)


@pytest.mark.parametrize(
    ("code", "messages", "expected"),
    [
        (0, ["Launching batch job 77 for UID 2001"], ("unknown", None)),
        (None, [LAUNCH], ("unknown", None)),
        (None, [LAUNCH, "[7.batch] done with step"], (None, 0)),
        (None, [LAUNCH, f"{FAILED}(rc[0x300]:Unknown error 768"], (None, 3)),
        (0, [LAUNCH, f"{FAILED}(rc[0x300]:Unknown error 768"], ("unknown", 3)),
        (0, [LAUNCH, f"{CANCELLED} ***", "[7.batch] done with job"], ("unknown", None)),
        (1, [], ("unknown", None)),
        (1, [LAUNCH], ("signal", 129)),
        (1, [LAUNCH, f"{CANCELLED} DUE TO NODE FAILURE, SEE"], ("node-failure", None)),
        (253, [], ("oom", None)),
        (4021, [LAUNCH], ("unknown", None)),
        (4294967294, [], ("unknown", None)),
        (0, ["error: JobId=7 SLUID=s1 prolog failed status=0:9"], ("hook-failed", None)),
        (768, [LAUNCH, "[7.batch] error: open /x/error: *** JOB 7 DUE TO TIME LIMIT"], (None, 3)),
        (768, [LAUNCH, "[7.0] error: *** STEP 7.0 ON n1 CANCELLED DUE TO TIME LIMIT"], (None, 3)),
    ],
)
def test_a_code_is_a_status_only_where_it_is_the_scripts(code, messages, expected):
    assert judged(code, *messages) == expected


@pytest.mark.parametrize(
    ("text", "number"), [("3:0", 3), ("768", 3), ("0:15", 143), ("0:125", None), ("", None)]
)
def test_a_listed_exit_code(text, number):
    assert statuses.of_text(text).number == number


def moment(minute):
    return f"2026-01-31T10:{minute:02}:00"


@pytest.fixture(autouse=True)
def plain_delimiter(mocker):
    mocker.patch.object(accounting.server, "FIELD_END", "|")


@pytest.fixture
def ask(mocker, tmp_path):
    """About an attempt that ran from 10:10 to 10:20."""
    (tmp_path / "conf").write_text(f"SlurmctldLogFile={tmp_path}/log")
    mocker.patch.object(adapter, "local_conf", return_value=Conf(str(tmp_path / "conf")))

    def run(*runs, log=(), uid=2001):
        (tmp_path / "log").write_text("".join(f"[{moment(at)}.1] {line}\n" for at, line in log))
        rows = (
            f"7|6_1|2001|{state}|{moment(a)}|{moment(b)}|0:0|1:00|n1|x|" for state, a, b in runs
        )
        said = {"squeue": "", "sacct": "\n".join(rows)}
        mocker.patch.object(server, "ask", lambda program, *_, patience: said[program])
        started, ended = (time.mktime((2026, 1, 31, 10, at, 0, 0, 0, -1)) for at in (10, 20))
        end = RecordedEnd("7", "", uid, started, ended, None, "unknown")
        return accounting.ask_causes([end], 1).get(end)

    return run


def test_only_the_same_attempt_answers(ask):
    others = (("TIMEOUT", 1, 5), ("COMPLETED", 25, 30))
    answer = ask(*others, ("PREEMPTED", 10, 20))
    assert (answer.cause, answer.exit_status, answer.label) == ("preempted", None, "6_1")
    assert (ask(*others), ask(("PREEMPTED", 10, 20), uid=2002)) == (None, None)


def test_the_controllers_word_holds_while_the_accounting_hangs(mocker):
    def said(program, *_, patience):
        if program == "sacct":
            raise commands.NoAnswer
        return f"7|7|2001|TIMEOUT|{moment(10)}|{moment(20)}|15|1:00|n1|x|"

    mocker.patch.object(server, "ask", said)
    mocker.patch.object(adapter, "local_conf", return_value=None)
    started = time.mktime((2026, 1, 31, 10, 10, 0, 0, 0, -1))
    listed, forgotten = (
        RecordedEnd(each, "", 2001, started, started + 600, None, "unknown") for each in "76"
    )
    told = accounting.ask_causes([listed, forgotten], 1)
    assert {end: answer.cause for end, answer in told.items()} == {listed: "time-limit"}


def test_a_cancelled_job_keeps_the_status_that_only_the_controller_has(mocker):
    times = f"{moment(10)}|{moment(20)}"
    said = {
        "squeue": f"7|7|2001|CANCELLED|{times}|15|1:00|n1|x|",
        "sacct": f"7|7|2001|CANCELLED by 0|{times}|0:0|1:00|n1|x|",
    }
    mocker.patch.object(server, "ask", lambda program, *_, patience: said[program])
    mocker.patch.object(adapter, "local_conf", return_value=None)
    started = time.mktime((2026, 1, 31, 10, 10, 0, 0, 0, -1))
    end = RecordedEnd("7", "", 2001, started, started + 600, None, "unknown")
    answer = accounting.ask_causes([end], 1)[end]
    assert (answer.cause, answer.cancelled_by, answer.exit_status) == ("deleted", "root", 143)


@pytest.mark.parametrize(("seconds_later", "causes"), [(35, ["time-limit"]), (120, [])])
def test_a_record_that_began_at_the_epilog_finds_its_own_run(mocker, seconds_later, causes):
    row = f"7|7|2001|TIMEOUT|{moment(10)}|{moment(20)}|9|1:00|n1|x|"
    mocker.patch.object(server, "ask", return_value=row)
    mocker.patch.object(adapter, "local_conf", return_value=None)
    epilog = time.mktime((2026, 1, 31, 10, 20, 0, 0, 0, -1)) + seconds_later
    end = RecordedEnd("7", "", 2001, epilog, epilog + 1, None, "unknown")
    assert [each.cause for each in accounting.ask_causes([end], 1).values() if each.cause] == causes


def test_the_log_of_a_lost_slurmstepd_rules_nothing_out(mocker, tmp_path):
    said = entries.log_excerpt("slurmd", [AT + LAUNCH], lost=True)
    mocker.patch.object(logs, "_examine", return_value=said)
    ending = logs.ending(None, logs.Told(0))
    writer, path = sample.write(tmp_path, closed=False, scheduler="slurm")
    writer.add("end", how=ending.how, exit_status=None)
    writer.flush()
    record = reading.read(str(path))
    found = diagnosis.diagnose(record._replace(events=[*record.events, *ending.facts]))
    assert found.cause == "supervisor-lost"
    assert found.ruled_out == ("node-reboot: the node kept its boot id",)


@pytest.mark.parametrize("messages", [[], [LAUNCH, f"{CANCELLED} ***"]], ids=["unlogged", "logged"])
@pytest.mark.parametrize("cause", ["deleted", "signal"])
def test_an_epilog_that_was_ordered_again_has_the_code_of_a_cancelled_script(
    tmp_path, messages, cause
):
    lines = list(logs.parse([AT + each for each in messages], "7"))
    said = entries.log_excerpt("slurmd", [each.text for each in lines])
    ending = ends.judge(JOB, logs.Told(15), lines, said)
    writer, path = sample.write(tmp_path, closed=False, scheduler="slurm")
    writer.add_stamped(ending.facts)
    writer.add("end", how=ending.how, exit_status=ending.exit_status, signal=ending.signal)
    writer.add("answer", **Answer(cause, "The controller's word.")._asdict())
    writer.flush()
    assert diagnosis.diagnose(reading.read(str(path))).cause == cause


REQUEST = "_slurm_rpc_kill_job: REQUEST_KILL_JOB JobId={} uid {}"
REFUSAL = "error: Security violation, REQUEST_KILL_JOB RPC for JobId=6_1(7) from uid 0"


@pytest.mark.parametrize(
    ("state", "log", "name"),
    [
        ("CANCELLED by 0", [], "root"),
        ("CANCELLED by 54321", [], "uid 54321"),
        ("CANCELLED", [(15, REQUEST.format(7, 54321)), (20, REQUEST.format(6, 0))], "root"),
        ("CANCELLED", [(20, REQUEST.format("6_1", 0)), (20, REFUSAL)], ""),
        ("CANCELLED", [(20, REQUEST.format(7, 0)), (20, REQUEST.format(7, 54321))], ""),
        ("CANCELLED", [(20, REQUEST.format(77, 0))], ""),
    ],
)
def test_who_cancelled_is_named_only_beyond_doubt(ask, state, log, name):
    assert ask((state, 10, 20), log=log).cancelled_by == name
