"""The Prometheus counters: each job and process once, whatever becomes of its record."""

import pytest

from jobreaper.spool import answers, causes
from tests.simulated import commands
from tests.simulated.clock import DAY, HOUR, MINUTE
from tests.simulated.jobs import sge_job


@pytest.fixture(autouse=True)
def _metrics_are_on(node):
    node.set_policy(metrics_file=str(node.disk.folder("/metrics") / "jobreaper.prom"))
    commands.install("sge", batch="enforce", trial="observe")


def counted(node, after=0):
    """What a sweep writes that is not 0."""
    node.clock.advance(after)
    commands.sweep(node)
    lines = node.disk.path("/metrics/jobreaper.prom").read_text().splitlines()
    series = dict(line.split() for line in lines if "_total" in line and line[0] != "#")
    values = {cause: series[f'jobreaper_jobs_total{{cause="{cause}"}}'] for cause in causes.ALL}
    values["reaped"] = series["jobreaper_reaped_processes_total"]
    return {name: int(value) for name, value in values.items() if value != "0"}


def run_a_job(node, job_id, strays=0, queue="batch", **ending):
    job = sge_job(node, job_id, queue=queue)
    for _ in range(strays):
        job.leave()
    job.end(**ending)
    return job


def test_they_outlast_the_records_and_a_reboot(node):
    node.set_policy(expire_after=DAY)
    run_a_job(node, "1", strays=2)
    run_a_job(node, "2", exit_status=137, signal="KILL")
    first = {"exit": 1, "signal": 1, "reaped": 2}
    assert [counted(node, wait) for wait in (0, MINUTE, HOUR, 2 * DAY)] == [first] * 4
    assert commands.records(node, "1") == []
    node.reboot()
    run_a_job(node, "3", strays=1)
    assert counted(node) == {"exit": 2, "signal": 1, "reaped": 3}


def test_what_ended_while_no_sweep_ran_is_counted(node):
    assert counted(node) == {}
    run_a_job(node, "1", strays=1)
    assert counted(node, after=7 * DAY) == {"exit": 1, "reaped": 1}


def test_an_old_record_that_grows_adds_only_what_is_new(node):
    job = sge_job(node)
    job.leave(), job.leave(is_stuck=True)
    job.end()
    assert counted(node) == counted(node, HOUR) == {"exit": 1, "reaped": 1}
    observed = run_a_job(node, "8", strays=2, queue="trial")
    assert counted(node, DAY) == counted(node, DAY) == {"exit": 2, "reaped": 1}
    commands.reap(observed)
    assert counted(node) == counted(node, DAY) == {"exit": 2, "reaped": 3}


def test_a_deleted_jobs_own_processes_and_a_running_job_are_not_counted(node):
    job = sge_job(node, "7")
    job.run("sleep"), job.leave()
    job.terminate()
    assert counted(node) == {}
    job.end(exit_status=143, signal="TERM")
    assert counted(node) == {"signal": 1, "reaped": 1}


def test_an_unknown_cause_waits_for_the_schedulers_answer(node):
    answered, _ = (run_a_job(node, job_id, exit_status=None) for job_id in "12")
    assert counted(node) == {}
    told = dict.fromkeys(("text", "advice", "evidence", "cancelled_by"), "")
    answer = {**answered.events("end")[0], **told, "event": "answer", "cause": "deleted"}
    answers.keep(answered.record.path, answer)
    assert counted(node, MINUTE) == {"deleted": 1}
    assert counted(node, HOUR) == counted(node, HOUR) == {"deleted": 1, "unknown": 1}


def test_a_damaged_file_starts_from_nought_and_counts_nothing_again(node):
    run_a_job(node, "1", strays=1)
    assert counted(node) == {"exit": 1, "reaped": 1}
    node.disk.path("/var/lib/jobreaper/counters.json").write_text("{")
    assert "counters.json is damaged" in commands.sweep(node)[0]
    assert counted(node) == {}
    run_a_job(node, "2")
    assert counted(node) == {"exit": 1}
