"""`reap --rogue` ends what `ps --rogue` lists, and nothing else."""

import pytest

from jobreaper.config.policy import Spare
from jobreaper.errors import Failure
from jobreaper.reap import rogues as reap
from tests.simulated import commands
from tests.simulated.clock import HOUR
from tests.simulated.commands import rogues
from tests.simulated.jobs import begin_ending, sge_job, slurm_job, slurm_job_elsewhere, torque_job
from tests.simulated.logins import Login
from tests.simulated.node import ANA, BEN
from tests.simulated.processes import IGNORES_TERM
from tests.simulated.stand_ins import forget_last_command
from tests.simulated.test_containers import Podman
from tests.simulated.test_ps import leave_all_kinds
from tests.simulated.test_shared_servers import serve


def reap_rogues(node, **request):
    forget_last_command()
    node.clock.advance(1)
    return reap.run({"users": [], "tracked": False, "dry_run": False, **request}, node.policy)


def with_fate(reply, fate):
    return {each["pid"] for each in reply["leftovers"] if each["fate"] == fate}


def observed(node, job_id, user=ANA, **traits):
    """Gives a job that has ended in observe mode, and what it has left."""
    node.set_policy(mode="observe")
    job = slurm_job(node, job_id, user)
    stray = job.leave(**traits)
    job.end()
    return job, stray


@pytest.mark.parametrize("start", [sge_job, slurm_job, torque_job])
@pytest.mark.parametrize("how", ["observed", "lost", "untracked"])
def test_it_signals_exactly_what_ps_lists_and_a_dry_run_names(node, start, how):
    node.set_policy(mode="observe")
    jobs = [start(node, job_id, hooked=how != "untracked") for job_id in "678"]
    jobs.pop().leave()
    own = {process for job in jobs for process in leave_all_kinds(job)}
    for job in jobs:
        job.end() if how == "observed" else job.vanish()
    assert rogues(node) == own
    pids = {each.pid for each in own}
    assert with_fate(reap_rogues(node, dry_run=True), "observed") == pids
    assert node.signalled() == set()
    reply = reap_rogues(node)
    assert (node.signalled(), with_fate(reply, "ended"), reply["doubts"]) == (own, pids, [])
    for job in jobs:
        assert len(commands.records(node, job.described.label)) == 1
        assert job.summary["fates"]["ended"] == 2
    assert reap_rogues(node) == {
        "fates": dict.fromkeys(reply["fates"], 0),
        "leftovers": [],
        "doubts": [],
    }


def test_many_jobs_share_one_grace(node):
    strays = [observed(node, str(n), saves_for=IGNORES_TERM)[1] for n in range(1, 6)]
    began = node.clock.uptime
    reap_rogues(node)
    grace = next(stage.wait for stage in node.policy.stages if stage[:2] == ("TERM", "all"))
    assert grace <= node.clock.uptime - began < 2 * grace
    assert [each.lives for each in strays] == [False] * 5


def test_it_is_narrowed_as_ps_is(node):
    (_, hers), (_, his) = observed(node, "7"), observed(node, "8", BEN)
    untracked = slurm_job(node, "9", hooked=False)
    unseen = untracked.leave()
    untracked.vanish()
    reap_rogues(node, users=["ana"], tracked=True)
    assert node.signalled() == {hers}
    reap_rogues(node, users=[str(BEN.uid)])
    assert (node.signalled(), rogues(node)) == ({hers, his}, {unseen})


def test_a_user_reaps_only_her_own(node):
    (_, hers), (_, his) = observed(node, "7"), observed(node, "8", BEN)
    node.caller.uid = ANA.uid
    assert with_fate(reap_rogues(node), "ended") == {hers.pid}
    assert (node.signalled(), his.lives) == ({hers}, True)
    reap.check_caller(["ana", str(ANA.uid)])
    with pytest.raises(Failure, match="only ben and root"):
        reap.check_caller(["ana", "ben"])


def test_what_is_spared_stays_until_its_time_is_up(node):
    node.set_policy(mode="observe")
    job = slurm_job(node)
    daemon, stray = job.leave("lmgrd"), job.leave()
    node.start("vendor", daemon)
    job.end()
    node.set_policy(mode="enforce", spare=(Spare("licences", program=("lmgrd",), max_age=HOUR),))
    assert reap_rogues(node)["fates"]["spared"] == 2
    assert node.signalled() == {stray}
    node.clock.advance(HOUR)
    assert reap_rogues(node)["fates"]["ended"] == 2


def test_an_entry_for_an_account_covers_a_job_whose_account_no_hook_saw(node):
    node.set_policy(spare=(Spare("wind", account=("wind",), max_age=HOUR),))
    job = slurm_job(node, hooked=False)
    stray = job.leave()
    job.vanish()
    reap_rogues(node)
    assert node.signalled() == set()
    assert "its account is not known" in commands.ps_row(node, stray)["remark"]


def test_a_server_that_her_running_job_may_use_stays(node):
    node.set_policy(mode="observe")
    job, _ = slurm_job(node, "7"), slurm_job(node, "8")
    server, stray = serve(job), job.leave()
    job.end()
    assert commands.ps_row(node, server)["verdict"] == "spared"
    reap_rogues(node)
    assert node.signalled() == {stray}


def test_a_scheduler_that_does_not_answer_makes_no_rogue(node):
    for job in (slurm_job(node, "7"), slurm_job(node, "8", hooked=False)):
        job.leave()
        job.vanish()
    node.servers.are_down = True
    doubts = reap_rogues(node)["doubts"]
    assert node.signalled() == set()
    assert "could not be asked" in doubts[0]
    assert doubts[1] == "2 processes left alone, of jobs that may still run"


def test_a_running_jobs_process_stays_though_it_has_a_finished_jobs_variables(node):
    job = sge_job(node, "7", hooked=False)
    running = slurm_job_elsewhere(node, "8")
    stray = job.leave(groups=())
    job.vanish()
    node.set_policy(mode="observe")
    tagged = slurm_job(node, "9")
    node.bystanders.append(tagged.leave(environment=job.environment))
    node.bystanders.append(Login(node, running).leave(environment=job.environment))
    assert rogues(node) == {stray}
    reap_rogues(node)
    assert node.signalled() == {stray}


def test_what_the_options_leave_out_stays_with_all_that_it_starts(node, monkeypatch):
    node.set_policy(mode="observe")
    job = sge_job(node)
    stray, setuid = job.leave(saves_for=IGNORES_TERM), job.leave("setuid", uid=0)
    job.end()
    assert rogues(node) == {stray, setuid}
    node.clock.after(3, lambda: node.bystanders.append(node.start("child", setuid)))
    reply = reap_rogues(node, users=["ana"])
    assert node.signalled() == {stray}
    reasons = [each["reason"] for each in reply["leftovers"] if each["fate"] == "spared"]
    assert reasons == ["`ps --rogue` did not list it"] * 2


def test_a_rerun_that_starts_during_the_grace_is_left(node):
    job = slurm_job(node, hooked=False)
    stray = job.leave(saves_for=IGNORES_TERM)
    job.vanish()
    rerun = []
    node.clock.after(
        3, lambda: rerun.append(node.start("rerun", uid=ANA.uid, environment=job.environment))
    )
    reap_rogues(node)
    assert (node.signalled(), rerun[0].lives) == ({stray}, True)


def test_each_extra_group_of_an_untracked_job_counts(node):
    job = sge_job(node, hooked=False)
    own = {job.leave(), job.leave(environment={})}
    own |= {job.leave(groups=(29999,)), job.leave(groups=(29999,), environment={})}
    job.vanish()
    assert rogues(node) == own
    reap_rogues(node)
    assert node.signalled() == own


def test_an_untracked_jobs_login_must_have_come_from_its_nodes(node):
    job = slurm_job_elsewhere(node)
    own, exported = Login(node, job).leave(), Login(node, job, source="login").leave()
    remembered = node.servers.slurm_jobs.pop("7")
    assert "does not confirm" in reap_rogues(node)["doubts"][0]
    assert node.signalled() == set()
    node.servers.slurm_jobs["7"] = {**remembered, "T": "COMPLETED"}
    reap_rogues(node)
    assert (node.signalled(), exported.lives) == ({own}, True)


def test_a_made_up_mark_adds_nothing_to_another_users_record(node):
    job = slurm_job(node, user=BEN)
    job.end()
    before = job.record
    stray = node.start("stray", uid=ANA.uid, environment=job.environment)
    reap_rogues(node)
    assert node.signalled() == {stray}
    assert before in commands.records(node, "7")


def test_it_leaves_a_job_to_whoever_is_at_work_on_it(node):
    (job, _), (_, stray) = observed(node, "7"), observed(node, "8")
    with commands.at_work_on("sweep"), pytest.raises(Failure, match="nothing was done"):
        reap_rogues(node)
    with commands.at_work_on(job.described.key):
        assert reap_rogues(node)["doubts"] == ["job 7 left alone, as a hook or `reap` has it"]
    assert node.signalled() == {stray}


def test_neither_kind_of_reap_cuts_short_the_grace_that_an_end_hook_gives(node):
    job = slurm_job(node)
    job.leave()
    Login(node, job, source="node1").leave()
    begin_ending(job)
    with commands.at_work_on(job.described.key):
        reap_rogues(node)
        with pytest.raises(Failure, match="job 7 is still being ended here"):
            commands.reap(job)
    assert node.signalled() == set()


def test_what_holds_up_a_jobs_end_is_reaped_and_the_end_is_left_to_its_hook(node):
    job, cancelled = slurm_job(node, "7"), slurm_job(node, "8")
    stray = job.leave()
    node.processes.exit(job.script)
    node.bystanders.append(cancelled.script)  # it is having its KillWait
    for each in node.servers.slurm_jobs.values():
        each["T"] = "COMPLETING"
    assert rogues(node) == {stray}
    reap_rogues(node)
    assert (node.signalled(), job.events("end"), job.watch.state) == ({stray}, [], "running")
    job.end(exit_status=3)
    assert (job.summary["exit_status"], job.fates()) == (3, {"stray": "ended"})


@pytest.mark.parametrize("user", ["ana", str(ANA.uid)])
def test_a_user_is_named_for_her_jobs_container_too(node, user):
    node.set_policy(mode="observe")
    job = slurm_job(node)
    own = Podman(node, job.script)
    job.end()
    observed(node, "8", BEN)
    assert commands.listed(node, users=[user], verdicts=["rogue"]) == {own.conmon, own.main}
    reap_rogues(node, users=[user])
    assert (node.signalled(), own.conmon.lives) == ({own.main}, False)
