"""The verdicts of `ps`, and that they are those on which `sweep` and `reap` act."""

import pytest

from jobreaper.config.policy import Rule
from jobreaper.kernel import proc, tag
from jobreaper.ps.table import ProcessTable
from jobreaper.schedulers import pbs
from jobreaper.state import job_files
from tests.simulated import commands
from tests.simulated.clock import HOUR
from tests.simulated.commands import listed, ps, ps_row, rogues
from tests.simulated.jobs import begin_ending, htcondor_job, sge_job, slurm_job, torque_job
from tests.simulated.logins import Login
from tests.simulated.node import ANA, BEN, ROOT


def leave_all_kinds(job):
    """Gives those that are the job's to end. Some others bear its evidence too."""
    node = job.node
    plain = job.leave()
    own = {plain, job.run("child", plain, environment={})}
    job.leave("bens", uid=BEN.uid, groups=(), environment={})
    job.leave("cron", uid=ROOT.uid, groups=())
    unit = f"/user.slice/user@{ANA.uid}.service/app.slice/sync.service"
    node.start("sync", uid=ANA.uid, cgroup=unit, environment=job.environment)  # case A3
    Login(node, source="login").leave()
    return own


@pytest.mark.parametrize("start", [sge_job, slurm_job, torque_job])
@pytest.mark.parametrize("command", ["sweep", "reap"])
def test_the_rogues_of_a_tracked_job_are_exactly_what_gets_a_signal(node, start, command):
    for scheduler in ("sge", "slurm", "torque"):
        commands.install(scheduler, batch="enforce")
    job, running = start(node, "7"), start(node, "8")
    running.leave()
    own = leave_all_kinds(job)
    job.vanish()
    assert rogues(node) == rogues(node, brief=True) == own
    assert node.signalled() == set()
    commands.sweep(node) if command == "sweep" else commands.reap(job)
    assert node.signalled() == own


@pytest.mark.parametrize("start", [sge_job, slurm_job, torque_job])
def test_the_rogues_of_an_untracked_job_are_exactly_what_reap_signals(node, start):
    job, running = start(node, "7", hooked=False), start(node, "8", hooked=False)
    running.leave()
    own = leave_all_kinds(job)
    job.vanish()
    assert rogues(node) == own and rogues(node, tracked=True) == set()
    commands.reap(job)
    assert node.signalled() == own


def whole_and_listed(node):
    """What `sweep` sees, and what the table and the JSON of `ps` do."""
    ways = ({}, {"for_listing": True, "brief": True}, {"for_listing": True})
    tables = (ProcessTable(node.policy, **each) for each in ways)
    return [{e.process.pid: (e.verdict, e.job, e.remark) for e in t.entries} for t in tables]


@pytest.mark.parametrize("start", [sge_job, slurm_job, torque_job])
@pytest.mark.parametrize("runs", [True, False])
def test_a_listing_reads_tags_and_groups_once_an_untracked_job_shows(node, start, runs):
    job = start(node, hooked=False)
    inner = job.leave(tag=tag.for_key("another job"), environment=job.environment)
    job.leave(environment={})
    if not runs:
        job.leave()
        job.vanish()
    whole, table, as_json = whole_and_listed(node)
    assert whole == table == as_json and whole[inner.pid][1] is None


def test_a_supervisor_alone_has_a_listing_read_the_groups(node):
    job = sge_job(node, hooked=False)
    job.script.environment = {}
    assert ps_row(node, job.leave(), brief=True)["verdict"] == "live"


def test_where_a_scheduler_is_wired_a_tag_alone_shows_a_job(node):
    commands.install("htcondor")
    job = htcondor_job(node)
    stray = job.leave(environment={})
    job.vanish()
    assert rogues(node, brief=True) == {stray}


def test_a_listing_knows_the_tags_that_keep_a_rule_away(node):
    node.set_policy(rules=(Rule("hers", program="old", max_age=HOUR),))
    plain, tagged = (node.start("old", uid=ANA.uid, tag=n) for n in (0, tag.for_key("a job")))
    node.clock.advance(2 * HOUR)
    assert [ps_row(node, each, brief=True)["rule"] for each in (plain, tagged)] == ["hers", None]


def test_with_no_sign_of_a_job_a_listing_reads_no_users_tag(node, mocker):
    hers = Login(node, source="login").leave()
    manager = node.start("systemd", uid=ANA.uid, tag=tag.for_key("a job"))
    whole, table, as_json = whole_and_listed(node)
    assert whole == table == as_json and whole[manager.pid][0] == "untied"
    read = mocker.spy(proc, "read_file")
    assert ps_row(node, hers)["verdict"] == "login"
    assert mocker.call(f"/proc/{hers.pid}/limits") not in read.call_args_list


def test_the_table_sees_that_a_pbs_job_with_no_leader_has_begun(node):
    """As on a sister under OpenPBS, whose MOM has dropped the job."""
    job = torque_job(node)
    details = pbs.details_of(job.watch)._replace(leader=None)
    job_files.save(job.watch._replace(details=details))
    stray = job.leave()
    job.vanish()
    node.servers.are_down = True
    assert rogues(node, brief=True) == rogues(node) == {stray}


def test_an_untracked_jobs_extra_group_ties_a_stray_with_no_variables(node):
    job = sge_job(node, hooked=False)
    usual = 500
    Login(node, source="login").leave(groups=(usual,))
    marked = job.leave(groups=(usual, *job.script.groups))
    cleared = job.leave(environment={})
    node.bystanders.append(node.start("hers", uid=ANA.uid, groups=(usual,)))
    job.vanish()
    assert rogues(node) == {marked, cleared}
    commands.reap(job, facts="20000-30000")
    assert node.signalled() == {marked, cleared}


def test_a_copy_of_a_tracked_jobs_variables_is_no_rogue_after_its_end(node):
    job = slurm_job(node)
    job.end()
    copy = node.start("copy", uid=ANA.uid, environment=job.environment)
    assert ps_row(node, copy)["remark"] == "not job 7's: only its environment names the job"
    commands.reap(job)
    assert rogues(node) == node.signalled() == set()


def test_each_kind_of_process_has_its_verdict(node):
    job, login = sge_job(node), Login(node, source="login")
    wanted = {
        job.script: "live",
        job.supervisors[1]: "system",
        login.shell: "login",
        login.sshd[1]: "login",
        node.bystanders[0]: "untied",
        node.processes.init: "system",
    }
    for brief in (False, True):
        assert {each: ps_row(node, each, brief=brief)["verdict"] for each in wanted} == wanted
    assert node.servers.questions == []


def test_a_job_that_is_having_its_grace_sets_off_no_alarm_unless_its_hook_has_hung(node):
    job = sge_job(node)
    stray = job.leave()
    begin_ending(job)
    assert (ps_row(node, stray)["remark"], rogues(node)) == ("its job is ending", set())
    node.clock.advance(HOUR)
    assert rogues(node) == {stray}


def test_what_roots_job_leaves_is_live_and_then_the_systems(node):
    job = sge_job(node, user=ROOT)
    stray = job.leave()
    assert ps_row(node, stray)["verdict"] == "live"
    job.end()
    row = ps_row(node, stray)
    assert (row["verdict"], row["job"], node.signalled()) == ("system", "7", set())


def test_a_rerun_of_an_ended_job_is_live_beside_the_first_runs_rogue(node):
    node.set_policy(mode="observe")
    job = slurm_job(node)
    stray = job.leave()
    job.end()
    node.servers.tell_slurm("7", ANA, "RUNNING", node.clock.wall)
    rerun = node.start("rerun", uid=ANA.uid, environment=job.environment)
    assert ps_row(node, rerun)["verdict"] == "live" and rogues(node) == {stray}


def test_a_silent_scheduler_is_asked_once_and_makes_no_rogue(node):
    for job in (slurm_job(node, "7", hooked=False), slurm_job(node, "8", hooked=False)):
        job.leave()
        job.vanish()
    node.servers.are_down = True
    answer = ps(node, verdicts=["rogue"])
    assert (answer["processes"], answer["unknown"], len(answer["doubts"])) == ([], 2, 1)
    assert node.servers.questions == ["squeue"]


def test_a_process_that_ends_with_its_job_while_we_ask_is_no_rogue(node):
    job = slurm_job(node, hooked=False)
    stray = job.leave()
    job.vanish()
    node.servers.meanwhile = lambda: node.processes.exit(stray)
    assert ps(node, verdicts=["rogue"])["processes"] == []


def test_files_of_the_schedulers_that_cannot_be_read_are_a_doubt(node):
    slurm_job(node, hooked=False)
    node.can_fork = False
    answer = ps(node, verdicts=["rogue"])
    assert answer["processes"] == [] and "could not be read" in answer["doubts"][0]


def test_stuck_processes_come_first(node):
    stuck = node.start("cp", uid=BEN.uid, is_stuck=True, is_unreadable=True)
    first = ps(node)["processes"][0]
    assert (first["pid"], first["stuck"]) == (stuck.pid, True)
    assert first["unread"] == ["cmdline", "environ"]


def test_a_listing_can_be_narrowed_to_a_job_or_a_user(node):
    anas, bens = sge_job(node, "7"), sge_job(node, "8", BEN)
    assert listed(node, jobs=["7"]) == {anas.script, *anas.supervisors}
    assert listed(node, users=["ben"], verdicts=["live"]) == {bens.script}
