"""What a job left and what that used: as hooks and `sweep` record it, and as rows."""

from pathlib import Path

import pytest

from jobreaper.config.policy import Spare
from jobreaper.kernel import accounts
from jobreaper.report import job_report
from jobreaper.spool import entries, reading, rows
from tests.simulated import commands
from tests.simulated.clock import DAY, HOUR, MINUTE
from tests.simulated.commands import sweep
from tests.simulated.jobs import run_job, sge_job, slurm_job
from tests.simulated.processes import IGNORES_TERM

MEGABYTE = 1 << 20  # what a simulated process has, unless it says otherwise


def left(job):
    return {(row.program, row.fate): row for row in rows.of(job.record).left}


def numbers(job):
    return {key: row.number for key, row in left(job).items()}


def cpu_seconds(job):
    return sum(row.cpu_seconds or 0 for row in left(job).values())


def sweep_after(node, *waits):
    for seconds in waits:
        node.clock.advance(seconds - 1)  # a command begins a second later
        sweep(node)


def with_leftovers(node):
    found = reading.query({"leftovers": True}, node.policy, print)
    return [record.job["id"] for record in found]


@pytest.fixture
def observed(node):
    commands.install("sge", batch="observe")
    return sge_job(node)


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_a_deleted_jobs_own_processes_are_no_leak(node, mode):
    """Case D2."""
    commands.install("sge", batch=mode)
    plain, leaky = sge_job(node, "7"), sge_job(node, "8")
    leaky.leave("daemon")
    for job in (plain, leaky):
        own = job.run("sleep")
        job.terminate()
        node.processes.exit(own)  # in observe mode the scheduler does this
        job.end()
    assert numbers(plain) == {}
    assert numbers(leaky) == {("daemon", "ended" if mode == "enforce" else "observed"): 1}
    assert with_leftovers(node) == ["8"]
    assert "2 were the job's own, and no leak." in job_report.tell(leaky.record)[2]


@pytest.mark.parametrize("start", [sge_job, slurm_job, run_job])
def test_a_running_jobs_own_processes_are_no_leak_when_it_is_reaped_by_force(node, start):
    job = start(node)
    job.run("sleep")
    node.clock.advance(1)
    job.leave("daemon")
    told = commands.reap(job, force=True)["leftovers"]
    assert numbers(job) == {("daemon", "ended"): 1}
    assert {each["name"] for each in told if not each["detached"]} == {"script", "sleep"}


def test_an_own_process_that_outlives_kill_is_a_leak_and_its_memory_is_added_up(node):
    job = sge_job(node)
    job.run("solver", is_stuck=True)
    job.terminate()
    job.end()
    sweep_after(node, HOUR)
    row = left(job)["solver", "stuck"]
    assert (row.number, row.byte_seconds) == (1, pytest.approx(MEGABYTE * HOUR, rel=0.01))


def test_what_was_reaped_has_its_rate_memory_and_devices_and_no_made_up_hours(node):
    job = sge_job(node)
    job.leave("miner", cpus=2.0, resident_pages=2560, open_files=("/dev/nvidia0", "/tmp/x"))
    job.leave("miner", cpus=1.0)
    job.leave("idler")
    node.clock.advance(HOUR)
    job.end()
    miners, idler = left(job)["miner", "ended"], left(job)["idler", "ended"]
    assert (miners.number, miners.size_bytes) == (2, 11 * MEGABYTE)
    assert (miners.cpu_rate, miners.devices) == (pytest.approx(3, abs=0.21), ("/dev/nvidia0",))
    assert (idler.cpu_rate, idler.devices) == (0, ())
    assert (miners.cpu_seconds, miners.byte_seconds) == (None, None)


def test_the_rate_is_that_of_the_moment_and_not_of_its_life(node):
    job = sge_job(node)
    stray = job.leave()
    stray.cpu_seconds = lambda uptime: HOUR
    node.clock.advance(HOUR)
    job.end()
    assert left(job)["stray", "ended"].cpu_rate == 0


@pytest.mark.parametrize("once_used", [0, HOUR])
def test_idle_strays_get_their_signal_with_no_wait(node, once_used):
    job = sge_job(node)
    stray = job.leave()
    stray.cpu_seconds = lambda uptime: once_used
    node.clock.advance(HOUR)
    hook_comes = node.clock.uptime + 0.1
    job.end()
    assert stray.first_got["TERM"] == pytest.approx(hook_comes, abs=0.001)


def test_an_observed_strays_use_grows_until_it_exits(node, observed):
    """Case D3."""
    stray = observed.leave(cpus=0.5, open_files=("/dev/mx0",))
    node.clock.advance(DAY)  # what it used while its job ran is no waste
    observed.end()
    assert left(observed)["stray", "observed"].cpu_seconds is None
    sweep_after(node, HOUR)
    assert cpu_seconds(observed) == pytest.approx(HOUR / 2, abs=2)
    sweep_after(node, HOUR, 10)
    node.processes.exit(stray)
    sweep_after(node, HOUR, HOUR)
    row = left(observed)["stray", "observed"]
    assert (row.number, row.devices) == (1, ("/dev/mx0",))
    assert row.cpu_seconds == pytest.approx(HOUR + 5, abs=2)
    assert row.byte_seconds == pytest.approx(MEGABYTE * 2 * HOUR, rel=0.01)
    assert ["stray", "observed", "1h00m", "0.00", "/dev/mx0"] in [
        line.split() for line in job_report.tell(observed.record)
    ]
    assert node.signalled() == set() and observed.watch is None


def test_memory_counts_at_the_lesser_of_two_readings(node, observed):
    stray = observed.leave()
    observed.end()
    stray.resident_pages *= 100
    sweep_after(node, HOUR)
    used = left(observed)["stray", "observed"].byte_seconds
    assert used == pytest.approx(MEGABYTE * HOUR, rel=0.01)


def test_what_a_stray_starts_counts_once_whether_a_sweep_sees_it_or_not(node, observed):
    shell = observed.leave("shell")
    done, old = observed.run("done", shell, cpus=1.0), observed.run("old", shell, cpus=1.0)
    node.clock.advance(DAY)
    node.processes.exit(done)
    observed.end()
    unseen = node.start("unseen", shell, cpus=1.0)
    node.clock.advance(100)
    node.processes.exit(unseen, old)
    seen = node.start("seen", shell, cpus=1.0)
    below = node.start("below", seen, cpus=1.0)
    sweep_after(node, 1000)
    assert cpu_seconds(observed) == pytest.approx(2200, abs=3)
    node.clock.advance(500)
    node.processes.exit(below, seen)
    sweep_after(node, 1000)
    assert cpu_seconds(observed) == pytest.approx(3200, abs=3)
    assert numbers(observed)["seen", "observed"] == 0


def test_a_spared_strays_use_is_kept_when_its_time_is_up(node):
    node.set_policy(spare=(Spare("licences", 2 * HOUR, program=("lmgrd",)),))
    job = sge_job(node)
    daemon = job.leave("lmgrd", cpus=1.0)
    job.end()
    sweep_after(node, HOUR, HOUR + MINUTE, MINUTE)
    assert node.signalled() == {daemon}
    assert numbers(job) == {("lmgrd", "ended"): 1, ("lmgrd", "spared"): 0}
    assert cpu_seconds(job) == pytest.approx(2 * HOUR + MINUTE, abs=3)


def test_lost_notes_lose_one_interval_and_double_nothing(node, observed):
    observed.leave(cpus=1.0)
    observed.end()
    sweep_after(node, HOUR)
    node.disk.path("/run/jobreaper/sweep.json").unlink()
    sweep_after(node, HOUR, HOUR)
    assert cpu_seconds(observed) == pytest.approx(2 * HOUR, abs=3)


def test_an_old_stray_adds_one_line_a_day_and_its_last_totals_are_whole(node, observed):
    stray = observed.leave(cpus=1.0)
    observed.end()
    sweep_after(node, 100 * DAY, *[4 * HOUR + 1] * 21)
    assert len(observed.events("use")) == 4
    node.processes.exit(stray)
    sweep_after(node, HOUR)
    assert cpu_seconds(observed) == pytest.approx(100 * DAY + 21 * 4 * HOUR, abs=30)


def test_ever_new_programs_are_summed_under_no_name(node, observed):
    shell = observed.leave("shell")
    observed.end()
    for number in range(30):
        node.start(f"step{number}", shell, cpus=1.0)
    sweep_after(node, HOUR)
    assert len(observed.record.use_after_end()) == 21
    assert left(observed)[None, "observed"].cpu_seconds == pytest.approx(11 * HOUR, abs=5)


def test_a_wiped_spool_gets_no_stump_of_a_record(node, observed):
    observed.leave(cpus=1.0)
    observed.end()
    sweep_after(node, HOUR)
    (path := Path(observed.record.path)).unlink()
    node.clock.advance(HOUR)
    assert sweep(node) == [] and not path.exists()


def test_leaks_that_the_record_omits_count_once_through_three_runs(node, observed, mocker):
    mocker.patch.object(entries, "MAX_LEFTOVERS", 3)
    own = [observed.run("own") for _ in range(4)]
    for _ in range(10):
        observed.leave()
    observed.terminate()
    node.processes.exit(*own)
    observed.end()

    def totals():
        found = left(observed).values()
        fates = {row.fate for row in found}
        return fates, sum(row.number for row in found), sum(row.size_bytes for row in found)

    assert totals() == ({"observed"}, 10, 10 * MEGABYTE)
    assert observed.summary["fates"]["observed"] == 15  # with the script and its four
    commands.reap(observed)
    assert totals() == ({"ended"}, 10, 10 * MEGABYTE)
    assert observed.summary["fates"] == {"ended": 10, "stuck": 0, "spared": 0, "observed": 5}


def test_sweep_adds_the_owners_group_once_the_resolver_answers(node, mocker):
    job, running = slurm_job(node, "7", account="physics"), slurm_job(node, "8")
    job.end()
    mocker.patch.object(accounts, "group_names_of", return_value={})
    sweep(node)
    assert rows.of(job.record).job.group is None
    mocker.stopall()
    sweep_after(node, MINUTE, MINUTE)
    row = rows.of(job.record).job
    assert (row.group, row.account, len(job.events("owner"))) == ("ana-lab", "physics", 1)
    assert running.events("owner") == []


def test_an_observed_record_does_not_say_who_would_need_kill(node, observed):
    observed.leave()
    observed.end()
    told = "\n".join(job_report.timeline(observed.record))
    assert "TERM would go to 1 process" in told and "KILL would go" not in told
    assert "KILL would follow only for a process that had not exited" in told


def test_show_says_exited_of_what_obeyed_term(node):
    job = sge_job(node)
    job.leave("polite"), job.leave("deaf", saves_for=IGNORES_TERM)
    job.end()
    polite, deaf = job_report.tell(job.record)[-2:]
    assert "exited 0.0s after TERM" in polite and "killed" in deaf
