"""`why --trace`, and `list --cause`."""

import json
import os
import textwrap

import pytest

from tests.spool import sample
from tests.support import REPOSITORY

TRACES = REPOSITORY / "tests/schedulers/traces"
TSTP = "The shepherd got TSTP, which it takes as an order to kill the job; the job died of "
EXPLANATIONS = {
    "normal-end": ("exit", "The job exited by itself, with status 0."),
    "qdel": ("unknown", f"{TSTP}KILL."),
    "h_rt": ("unknown", f"{TSTP}KILL."),
    "stray-tstp": ("unknown", f"{TSTP}KILL."),
    "qdel-with-grace": ("unknown", f"{TSTP}TERM."),
    "qrsh-pty-prolog-killed": (
        "signal",
        "The prolog died of TERM, which the shepherd itself sent; the job never ran.",
    ),
}
NOISE = """
  PID TTY      STAT   TIME COMMAND
 9191 ?        S      0:00 sge_shepherd-21 -bg
waitpid returned 4711, status 9: signal 20 pending, exited with status 3
"""
MANGLINGS = {
    "as it is": lambda text: text,
    "crlf and bom": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "lower case": str.lower,
    "upper case": str.upper,
    "one line": lambda text: text.replace("\n", " "),
    "no line ends": lambda text: text.replace("\n", ""),
    "quoted in a mail": lambda text: textwrap.indent(textwrap.fill(text, 70), "> > "),
    "mixed with noise": lambda text: text.replace("\n", NOISE),
}


def explain(call, tmp_path, text):
    (tmp_path / "trace").write_bytes(text.encode())
    status, output, errors = call("why", "--trace", tmp_path / "trace", "--json")
    assert (status, errors) == (0, "")
    return json.loads(output)


@pytest.mark.parametrize("mangling", MANGLINGS)
@pytest.mark.parametrize("name", EXPLANATIONS)
def test_each_captured_trace(call, tmp_path, name, mangling):
    text = (TRACES / f"{name}.trace").read_text()
    answer = explain(call, tmp_path, MANGLINGS[mangling](text))
    assert (answer["cause"], answer["sentence"]) == EXPLANATIONS[name]
    assert answer["timeline"] == explain(call, tmp_path, text)["timeline"]
    assert any("a stray TSTP" in line for line in answer["evidence"]) == (
        answer["cause"] == "unknown"
    )


@pytest.mark.parametrize(
    ("change", "cause", "words"),
    [
        (lambda text: text.replace("mapped signal TSTP", "x"), "signal", "did not send"),
        (
            lambda text: text.partition("wait3 returned -1")[0],
            "unknown",
            "stops before the job's end",
        ),
        (lambda text: text.partition("queued signal")[2], "unknown", "begins too late"),
    ],
    ids=["an outside KILL", "cut short", "only its tail"],
)
def test_other_endings(call, tmp_path, change, cause, words):
    answer = explain(call, tmp_path, change((TRACES / "qdel.trace").read_text()))
    assert (answer["cause"], words in answer["sentence"]) == (cause, True)


def test_a_tstp_after_the_jobs_end_is_not_its_cause(call, tmp_path):
    text = (TRACES / "normal-end.trace").read_text() + "mapped signal TSTP to signal KILL\n"
    assert explain(call, tmp_path, text)["cause"] == "exit"


@pytest.mark.parametrize(
    ("kind", "message"),
    [("fifo", "not a regular file"), ("huge", "limit of 8 MiB"), ("other", "no line of")],
)
def test_what_is_no_trace_is_refused(call, tmp_path, kind, message):
    path = tmp_path / "trace"
    os.mkfifo(path) if kind == "fifo" else path.write_text("root:secret")
    if kind == "huge":
        os.truncate(path, 1 << 40)
    status, output, errors = call("why", "--trace", path)
    assert (bool(status), output, message in errors, "secret" in errors) == (True, "", True, False)


@pytest.fixture
def spool(tmp_path):
    for number in range(30):
        owner, node = ("ana", "ben")[number % 2], f"n{number % 3}"
        journal, path = sample.write(tmp_path, str(number), closed=False, owner=owner, node=node)
        killed = number % 6 == 0
        journal.add("end", how="exited", exit_status=137, signal="KILL" * killed)
        journal.flush()
        if number == 0:
            os.utime(path, (0, 0))
    return tmp_path


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--count"], [{"cause": "exit", "jobs": 25}, {"cause": "signal", "jobs": 5}]),
        (["--cause", "signal", "--count", "user,node"], [{"user": "ana", "node": "n0", "jobs": 5}]),
        (["--cause", "Signal", "--since", "7d", "--count"], [{"cause": "signal", "jobs": 4}]),
        (
            ["--since", "2001-01-31", "-u", "ben", "--node", "n[1-2]", "--count"],
            [{"cause": "exit", "jobs": 10}],
        ),
    ],
)
def test_counts_by_cause(call, spool, options, expected):
    assert json.loads(call("list", "--spool", spool, "--json", *options)[1]) == expected


@pytest.mark.parametrize(
    ("since", "advice"),
    [("3M", "write 3m for minutes, or 90d for months"), ("3mo", "write 90d"), ("3", "12h, 7d")],
)
def test_a_doubtful_since_is_refused_with_what_to_write(call, spool, since, advice):
    status, output, errors = call("list", "--spool", spool, "--since", since)
    assert (status, output) == (2, "")
    assert advice in errors


def test_a_listing_by_cause_counts_more_than_it_shows(call, spool):
    lines = call("list", "--spool", spool, "-n", "3", "--cause")[1].splitlines()
    assert (len(lines), lines[-1]) == (6, "30 in all: 25 exit, 5 signal")


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ('forked "prolog" with pid 5; prolog exited with status 1', "hook-failed"),
        ("job exited with status 0; epilog exited with status 1", "hook-failed"),
        ("job exited with status 3; epilog exited with status 1", "exit"),
        ("now sending signal USR1 to pid -6; job signaled: 10", "unknown"),
        ("kill(-6, KILL) -> checkpoint initiation -> killing job; job signaled: 9", "preempted"),
    ],
)
def test_a_hook_a_warning_and_a_migration_in_a_trace(call, tmp_path, lines, cause):
    start = "" if "prolog" in lines else 'forked "job" with pid 6; '
    assert explain(call, tmp_path, start + lines)["cause"] == cause
