"""What the Epilog makes of its variables, slurmd's log and TaskProlog's note together."""

import os
import subprocess
from pathlib import Path

import pytest

from jobreaper.config.policy import Policy
from jobreaper.model import Job, TrackedJob
from jobreaper.schedulers.slurm import adapter, hook, logs, steps_in_record
from jobreaper.schedulers.slurm.conf import Conf

LAUNCH = "Launching batch job 7 for UID 2001"
DONE = "[7.batch] done with step"
STEP_KILLED = "[7.0] error: *** STEP 7.0 ON n1 CANCELLED AT 2026-01-31T10:00:00 ***"
TASK_PROLOG = Path(__file__).parents[2] / "hooks/slurm_task_prolog"


@pytest.fixture
def epilog(mocker, tmp_path):
    """Gives the cause that the node reads, the status, any gap, and whether a kill was seen."""
    mocker.patch.object(steps_in_record, "adopts_logins", return_value=False)

    def run(code, *log, conf="", reports=b"", was_late=False):
        (tmp_path / "conf").write_text(conf)
        if log:
            (tmp_path / "log").write_text("\n".join(log) + "\n")
        details = adapter.Details(str(tmp_path), f"{tmp_path}/log" if log else "", 0, None, "")
        job = Job("slurm", "7", 2001, "", 0, nodes=("n1",), first_node=True)
        tracked = TrackedJob(job, "enforce", (), (), str(tmp_path), details=details)
        given = {"SLURM_JOB_ID": "7", "SLURM_JOB_EXIT_CODE": str(code)}
        called = hook._Hook(given, Conf(f"{tmp_path}/conf"), Policy(), "", 0)
        how = called._how_it_ended(tracked, 0, reports, was_late=was_late)
        cause = next((each["cause"] for each in how.facts if each["event"] == "order"), None)
        gap = called._gap(how, has_task_epilog=True)
        return cause, how.exit_status, gap, logs.shows_kill(how, job.id)

    return run


@pytest.mark.parametrize(
    ("flags", "log", "expected"),
    [
        ("Contain", [LAUNCH], (None, 0)),
        ("Contain,RunInJob", [LAUNCH], ("unknown", None)),
        ("runinjob", [], ("unknown", None)),
        ("RunInJob", [LAUNCH, "[7.batch] stepd_cleanup: done with step (rc[0x300]:"], (None, 3)),
    ],
)
def test_the_0_that_every_epilog_gets_under_run_in_job_is_no_status(epilog, flags, log, expected):
    assert epilog(0, *log, conf=f"PrologFlags={flags}")[:2] == expected


@pytest.mark.parametrize(
    ("code", "log", "is_all_seen"),
    [
        (0, [LAUNCH, DONE], True),
        (768, [LAUNCH], True),
        (0, [LAUNCH, STEP_KILLED, DONE], False),
        (0, [LAUNCH, DONE, STEP_KILLED], False),
        (0, [LAUNCH, "[7.0] stepd_cleanup: done with step (rc[0x9]:", DONE], False),
        (768, [], False),
    ],
)
def test_only_a_log_with_no_killed_step_shows_that_all_was_seen(epilog, code, log, is_all_seen):
    assert epilog(code, *log)[2] == ("" if is_all_seen else steps_in_record.MAY_HAVE_KILLED)


@pytest.mark.parametrize(
    ("code", "log", "is_seen"),
    [
        (0, [], False),
        (768, [], False),
        (0, ["a log at a level that shows no launch"], False),
        (0, [LAUNCH, "[7.0] stepd_cleanup: done with step (rc[0x100]:", DONE], False),
        (
            0,
            [LAUNCH, "[7.batch] error: *** JOB 7 ON n1 CANCELLED AT 2026-01-31T10:00:00 ***"],
            True,
        ),
        (0, [LAUNCH, STEP_KILLED, DONE], True),
        (0, [STEP_KILLED], True),
    ],
)
def test_her_other_jobs_are_told_only_of_a_kill_that_was_seen(epilog, code, log, is_seen):
    assert epilog(code, *log)[2:] == (steps_in_record.MAY_HAVE_KILLED, is_seen)


@pytest.mark.parametrize(
    ("code", "log", "word", "cause"),
    [
        (7 << 8, [], "7", "hook-failed"),
        (7 << 8, [], "unseen", "unknown"),
        (3 << 8, [], "7", None),
        (7 << 8, [LAUNCH], "7", None),
    ],
)
def test_her_word_on_the_task_prolog_outranks_nothing(epilog, code, log, word, cause):
    assert epilog(code, *log, reports=f"site-prolog {word}\n".encode())[0] == cause


@pytest.mark.parametrize(
    ("site_hook", "was_late", "cause"),
    [("/site/hook", True, "unknown"), ("/site/hook", False, None), ("", True, None)],
)
def test_after_a_late_prolog_the_sites_task_prolog_is_unseen(
    epilog, tmp_path, site_hook, was_late, cause
):
    ours = tmp_path / "slurm_task_prolog"
    ours.write_text(TASK_PROLOG.read_text())
    conf = f"TaskProlog={ours}\n#jobreaper: TaskProlog={site_hook}\n"
    assert epilog(7 << 8, conf=conf, was_late=was_late)[0] == cause


@pytest.mark.parametrize(
    ("body", "status", "noted"),
    [
        ("#!/bin/sh\nexit 0", 0, ""),
        ("#!/usr/bin/env bash\n# It fails. Always.\nexit 7", 7, "site-prolog 7\n"),
        ('#!/bin/sh\n[ $PPID = "$TASK" ] && exit 7', 7, "site-prolog unseen\n"),
        ('#!/bin/sh\nfor f in "$0".part; do . "$f"; done', 7, "site-prolog unseen\n"),
        ('#!/bin/bash\nsource "$0.part"', 7, "site-prolog unseen\n"),
        ('#!/bin/sh\nexec sh "$0.part"', 7, "site-prolog unseen\n"),
        ('#!/bin/sh\ngrep -q " $TASK " /proc/$$/stat && exit 7', 7, "site-prolog unseen\n"),
        ("#!/usr/bin/awk BEGIN { exit 7 }", 7, "site-prolog unseen\n"),
    ],
)
def test_task_prolog_notes_the_sites_failure_and_keeps_its_parent(tmp_path, body, status, noted):
    site, ours = tmp_path / "site", tmp_path / "ours"
    site.write_text(f"{body}\n")
    site.with_suffix(".part").write_text('[ $PPID = "$TASK" ] && exit 7\n')
    site.chmod(0o755)
    script = TASK_PROLOG.read_text().replace("/run/jobreaper/slurm", str(tmp_path))
    ours.write_text(script.replace('SITE_HOOK=""', f"SITE_HOOK={site}"))
    for name in ("7.unlogged", "7.steps"):
        (tmp_path / name).touch()
    task = ["slurmstepd: [7.batch]", "-c", f"TASK=$$ sh {ours}; exit $?"]
    done = subprocess.run(task, executable="/bin/sh", env={"PATH": os.defpath}, check=False)
    assert (done.returncode, (tmp_path / "7.steps").read_text()) == (status, noted)
