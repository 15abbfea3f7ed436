"""The policy's `spare` entries, at a job's end and in `ps`, `sweep`, `reap` and rules."""

import pytest

from jobreaper.config.policy import Rule, Spare
from jobreaper.kernel import accounts
from jobreaper.lifecycle import before_kill
from jobreaper.ps import listing, monitoring, would_end
from jobreaper.spool import observed
from jobreaper.state import job_files
from tests.simulated import commands
from tests.simulated.clock import HOUR, MINUTE
from tests.simulated.commands import ps_row, rogues, sweep
from tests.simulated.jobs import run_job, sge_job, slurm_job, torque_job
from tests.simulated.node import ANA, BEN


@pytest.fixture(autouse=True)
def _torque_is_wired(node):
    commands.install("torque")


def entry(name="licences", max_age=HOUR, command="", **keys):
    return Spare(name, max_age, command=command, **{key: (one,) for key, one in keys.items()})


def spare(node, **keys):
    node.set_policy(spare=(entry(**keys),))


@pytest.mark.parametrize("start", [sge_job, slurm_job, torque_job, run_job])
def test_it_is_spared_until_its_time_from_the_jobs_end_is_up(node, start):
    spare(node, program="lmgrd")
    job = start(node)
    daemon, stray = job.leave("lmgrd"), job.leave()
    node.clock.advance(2 * HOUR)
    job.end()
    assert node.signalled() == {stray}
    told = job.leftover(daemon)
    assert (told["fate"], told["spare"]) == ("spared", "licences")
    assert told["spared_until"] == pytest.approx(told["time"] + HOUR, abs=5)

    node.clock.advance(HOUR - MINUTE)
    events = job.events("leftover", "reaped", "signal", "end")
    assert sweep(node) == [] and job.events("leftover", "reaped", "signal", "end") == events
    for brief in (False, True):
        row = ps_row(node, daemon, brief=brief)
        assert (row["verdict"], row["spare"]) == ("spared", "licences")
    assert rogues(node) == set() and daemon.signals == []

    node.clock.advance(MINUTE)
    assert rogues(node) == {daemon}
    assert sweep(node) == [f"{job.described.label}: 1 reaped"]
    assert job.leftover(daemon)["fate"] == "ended" and job.watch is None


@pytest.mark.parametrize(
    ("key", "hers", "anothers"),
    [
        ("user", "ana", "ben"),
        ("user", "1001", "1002"),
        ("group", "cfd", "bio"),
        ("account", "wind", "rain"),
        ("queue", "batch", "short"),
        ("program", "a-very-long-licence-daemon", "a-very-long-licence-client"),
        ("command", "--port 27000", "--port 28000"),
    ],
)
def test_every_key_of_an_entry_must_match(node, monkeypatch, key, hers, anothers):
    monkeypatch.setattr(accounts, "memberships", lambda uids, groups: {ANA.uid: {"cfd"}})
    for job_id, value, fate in (("7", anothers, "ended"), ("8", hers, "spared")):
        spare(node, **{"user": "ana", key: value})
        job = slurm_job(node, job_id, account="wind")
        daemon = job.leave("a-very-long-licence-daemon", arguments=("--port", "27000"))
        job.end()
        assert (job.leftover(daemon)["fate"], daemon.lives) == (fate, fate == "spared")


def test_what_it_starts_is_covered_even_later_and_once_it_has_gone(node):
    spare(node, program="lmgrd")
    job = sge_job(node)
    daemon = job.leave("lmgrd")
    vendor = node.start("vendor", daemon)
    job.end()
    node.clock.advance(MINUTE)
    later = node.start("helper", vendor, detached=True)
    node.processes.exit(daemon)
    assert sweep(node) == [] and node.signalled() == set()
    assert commands.listed(node, verdicts=["spared"]) == {vendor, later}
    node.clock.advance(HOUR)
    sweep(node)
    assert node.signalled() == {vendor, later}


def test_a_child_stays_spared_if_its_parent_exits_during_the_stages(node):
    spare(node, program="lmgrd")
    job = sge_job(node)
    daemon = job.leave("lmgrd")
    node.start("vendor", daemon)
    stray = job.leave(on_term=lambda: node.processes.exit(daemon), saves_for=1)
    job.end()
    assert node.signalled() == {stray}


def test_each_entry_has_its_own_time_and_the_longest_counts(node):
    short, long = entry("short", MINUTE, user="ana"), entry("long", program="lmgrd")
    node.set_policy(spare=(short, long))
    job = sge_job(node)
    daemon, stray = job.leave("lmgrd"), job.leave()
    job.end()
    assert [job.leftover(each)["spare"] for each in (daemon, stray)] == ["long", "short"]
    node.clock.advance(HOUR / 2)
    sweep(node)
    assert node.signalled() == {stray}
    node.clock.advance(HOUR / 2)
    sweep(node)
    assert not daemon.lives


@pytest.mark.parametrize("now", [(), (entry(user="ben", program="lmgrd"),)])
def test_an_entry_that_is_taken_back_holds_no_longer(node, now):
    spare(node, user="ana", program="lmgrd")
    job = sge_job(node)
    daemon = job.leave("lmgrd")
    job.end()
    node.set_policy(spare=now)
    sweep(node)
    assert node.signalled() == {daemon}


def test_the_job_is_forgotten_once_what_was_spared_has_left(node):
    spare(node, user="ana")
    job = slurm_job(node)
    daemon = job.leave()
    job.end()
    node.processes.exit(daemon)
    assert job.watch and sweep(node) == [] and job.watch is None


def test_a_job_whose_end_hook_never_came_has_the_whole_time(node):
    spare(node, program="lmgrd")
    job = sge_job(node)
    daemon = job.leave("lmgrd")
    node.clock.advance(2 * HOUR)
    job.vanish()
    sweep(node)
    sweep(node)
    assert daemon.signals == []
    node.clock.advance(HOUR)
    sweep(node)
    assert not daemon.lives


def test_a_deleted_jobs_own_tree_ends_but_for_a_program_that_is_named(node):
    node.set_policy(spare=(entry("hers", user="ana"), entry(program="lmgrd")))
    job = sge_job(node)
    solver, daemon, detached = job.run("solver"), job.run("lmgrd"), job.leave()
    job.terminate()
    assert node.signalled() == {job.script, solver}
    job.end()
    assert daemon.lives and detached.lives


def test_no_entry_makes_a_job_undeletable(node):
    spare(node, program="script")
    job = sge_job(node)
    solver = job.run("solver")
    job.terminate()
    assert node.signalled() == {job.script, solver}


def test_a_warning_before_the_schedulers_kill_obeys_it(node):
    spare(node, program="lmgrd")
    job = torque_job(node)
    daemon, stray = job.run("lmgrd"), job.run("stray")
    node.processes.exit(job.script)
    before_kill.warn(
        job.watch, node.policy, lambda process: True, by="starter", time_left=lambda: None
    )
    assert node.signalled() == {stray}
    assert "the scheduler may kill it" in job.leftover(daemon)["reason"]


def test_what_cannot_be_checked_is_spared_until_it_can(node, monkeypatch):
    answers = {}
    monkeypatch.setattr(accounts, "memberships", lambda uids, groups: answers)
    node.set_policy(spare=(entry("a", group="cfd", program="solver"), entry(command="lmgrd")))
    job = sge_job(node)
    solver, unread, stray = job.leave("solver"), job.leave(is_unreadable=True), job.leave()
    job.end()
    assert node.signalled() == {stray}
    assert "its group is not known" in job.leftover(solver)["reason"]
    assert "its command is not known" in job.leftover(unread)["reason"]
    answers[ANA.uid], unread.is_unreadable = set(), False
    sweep(node)
    assert node.signalled() == {stray, solver, unread}


def test_in_an_observed_job_it_becomes_a_rogue_and_gets_no_signal(node):
    node.set_policy(mode="observe", spare=(entry(program="lmgrd"),))
    job = sge_job(node)
    daemon, stray = job.leave("lmgrd"), job.leave()
    job.end()
    later = node.start("helper", stray, detached=True)
    assert rogues(node) == {stray, later}
    node.clock.advance(HOUR)
    sweep(node)
    assert rogues(node) == {daemon, stray, later} and node.signalled() == set()


def test_reap_obeys_it_unless_the_pid_is_named(node):
    spare(node, program="lmgrd")
    job = sge_job(node)
    daemon = job.leave("lmgrd")
    job.end()
    assert commands.reap(job)["fates"]["spared"] == 1 and daemon.signals == []
    assert commands.reap(job, pids=[daemon])["fates"]["ended"] == 1
    sweep(node)
    assert job_files.load_all() == []


def test_reap_ends_what_ps_calls_a_rogue_of_a_job_that_no_hook_tracked(node):
    spare(node, program="lmgrd")
    job = slurm_job(node, hooked=False)
    old = job.leave("lmgrd")
    node.clock.advance(HOUR)
    job.leave("lmgrd")
    job.vanish()
    assert rogues(node) == {old}
    commands.reap(job)
    assert node.signalled() == {old}


def test_rules_obey_it_in_a_job_after_it_and_in_none(node):
    spare(node, user="ana")
    node.set_policy(rules=(Rule("monitors", "monitor", max_count=0, action="reap", in_jobs=True),))
    running, ended = sge_job(node, "7").run("monitor"), sge_job(node, "8")
    left = ended.leave("monitor")
    ended.end()
    hers, his = (node.start("monitor", uid=user.uid) for user in (ANA, BEN))
    sweep(node)
    assert node.signalled() == {his}
    node.clock.advance(HOUR)
    sweep(node)
    assert node.signalled() == {his, hers, left} and ps_row(node, running)["verdict"] == "live"


def test_monitors_count_it_and_raise_no_alarm(node, monkeypatch):
    metrics = node.disk.folder("/var/lib/metrics") / "jobreaper.prom"
    node.set_policy(metrics_file=str(metrics), spare=(entry(user="ana"),))
    job = sge_job(node)
    job.leave()
    job.end()
    sweep(node)
    lines = metrics.read_text().splitlines()
    assert 'jobreaper_spared_processes{entry="licences"} 1' in lines
    assert 'jobreaper_processes{verdict="rogue"} 0' in lines
    reply = commands.ps(node, verdicts=["rogue"])
    line = monitoring.check_line([], "rogue ", 0, [], with_nodes=False, spared=reply["spared"])
    assert (reply["processes"], line) == ([], "OK: 0 rogue processes; 1 spared | processes=0")
    monkeypatch.setattr("jobreaper.config.load", lambda: node.policy)
    to_earlier_release = listing.answer({"jobs": ["7"]})["processes"]
    assert [row["verdict"] for row in to_earlier_release] == ["untied"]


def test_observed_jobs_tell_what_enforcing_would_end_and_what_a_draft_would_spare(node):
    node.set_policy(mode="observe")
    jobs = [sge_job(node, "7"), sge_job(node, "8"), sge_job(node, "9", BEN)]
    for job in jobs:
        node.start("vendor", job.leave("lmgrd"))
    jobs[2].run("solver")
    jobs[2].terminate()
    node.processes.exit(*node.processes.named("solver"))
    for job in jobs:
        job.end()
    draft = node.policy._replace(spare=(entry(user="ana", program="lmgrd"),))
    rows = would_end.rows([observed.summary(job.record) for job in jobs], draft)
    assert [(r["program"], r["user"], r["jobs"], r["last_job"], r["spare"]) for r in rows] == [
        ("lmgrd", "ben", 1, "9", None),
        ("vendor", "ben", 1, "9", None),
        ("lmgrd", "ana", 2, "8", "licences"),
        ("vendor", "ana", 2, "8", "licences"),
    ]


def test_a_pattern_that_takes_too_long_spares_no_more_than_a_match_would(node):
    spare(node, user="ana", command="(a+)+$")
    line = ("a" * 60 + "!",)
    hers, his = slurm_job(node, "7"), slurm_job(node, "8", user=BEN)
    daemon, stray = hers.leave(arguments=line), his.leave(arguments=line)
    child = node.start("vendor", daemon)
    hers.end()
    his.end()
    assert node.signalled() == {stray}
    assert all("took too long" in hers.leftover(each)["reason"] for each in (daemon, child))
    node.clock.advance(HOUR)
    sweep(node)
    assert node.signalled() == {stray, daemon, child}
