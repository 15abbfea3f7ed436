"""Each veto, with a case in which it holds and one in which it does not."""

import pytest

from jobreaper import model
from jobreaper.config.policy import ENFORCE, Policy
from jobreaper.model import Accounts, Job, Process, Tracking, mark
from jobreaper.reaping import decision, logins, vetoes
from jobreaper.reaping.decision import Callers, Orders
from jobreaper.reaping.node import Node
from jobreaper.state.login_claims import Claim

PERMITTED = "permitted"
ANA, BEN, SLURM_UID = 1000, 1001, 64030
ACCOUNTS = Accounts(
    local=frozenset((0, ANA, BEN, SLURM_UID)), subordinate={ANA: (range(100_000, 165_536),)}
)
REAPS_SYSTEM_JOBS = Policy(reap_system_jobs=True)

SGE = Job(
    "sge",
    "1",
    ANA,
    "boot",
    100,
    "a",
    tracking=Tracking(cgroup="/jobreaper-sge_1_a", group=7, tag=11),
)
BY_GROUP_ALONE = SGE.tracked_by(cgroup="", tag=0)
IN_SGE = {"cgroup": SGE.tracking.cgroup, "tag": SGE.tracking.tag}

MARK, ID, OTHER_MARK = mark("SLURM_JOB", "2"), mark("SLURM_JOB_ID", "2"), mark("SLURM_JOB", "3")
SLURM = Job(
    "slurm", "2", ANA, "boot", 100, "a", tracking=Tracking(tag=22, marks=(MARK,), hints=(ID,))
)
BY_VARIABLES = SLURM.tracked_by(trust_marks=True)
SLURMS_CGROUP = "/system.slice/slurmstepd.scope/job_2"


def process(pid=50, ppid=1, name="work", uid=ANA, start=None, **fields):
    """Unless told otherwise, a larger pid is younger, and each leads a session."""
    fields = {"sid": pid, **fields}
    return Process(pid, 100 + pid if start is None else start, ppid, name=name, uid=uid, **fields)


def daemon(name, pid=20, ppid=1, **fields):
    return process(pid, ppid, name, 0, **fields)


def verdicts(job, *processes, policy=None, others=(), ties=None, own=(), earlier=None, **orders):
    node = Node(processes, [job, *others], ACCOUNTS, ties, own)
    orders = Orders(policy or Policy(), {job.key: ENFORCE}, **orders)
    return decision.judge(processes, node, orders, earlier)


def fate(job, *processes, **settings):
    """Of the last process: PERMITTED, the reason to spare it, or None if nothing ties it."""
    verdict = verdicts(job, *processes, **settings).get(processes[-1].pid)
    return verdict and (PERMITTED if verdict.permit else verdict.objection)


@pytest.mark.parametrize(
    "cgroup", [SGE.tracking.cgroup, f"{SGE.tracking.cgroup}/jobreaper-sge_2_a"]
)
def test_case_a1_a_restarted_execd_and_its_jobs_outlive_the_job(cgroup):
    found = verdicts(
        SGE._replace(uid=0),
        process(10, uid=0, groups=(7,), **IN_SGE),
        daemon("sge_execd", groups=(7,), **IN_SGE),
        daemon("sge_shepherd", 30, 20, cgroup=cgroup, tag=11),
        process(40, 30, uid=BEN, groups=(8,), cgroup=cgroup, tag=11),
        process(50, uid=0, groups=(9,), cgroup=cgroup, tag=11),
        policy=REAPS_SYSTEM_JOBS,
    )
    assert [pid for pid, verdict in found.items() if verdict.permit] == [10]
    assert found[20].objection == vetoes.DAEMON


def test_case_a2_a_script_that_keeps_a_child_jobs_id_is_not_that_job():
    stepd = daemon("slurmstepd")
    script = process(30, 20, marks=(OTHER_MARK,))
    command = process(50, 30, marks=(ID, MARK))
    assert fate(SLURM, stepd, script, command) == vetoes.ONLY_ENVIRONMENT
    assert fate(BY_VARIABLES, stepd, script, command) == vetoes.OTHER_JOB
    assert fate(BY_VARIABLES, script._replace(ppid=1), command) == vetoes.OTHER_JOB
    assert fate(BY_VARIABLES, command._replace(ppid=1)) == PERMITTED


def test_case_a3_a_user_service_with_the_jobs_variables_is_not_the_jobs():
    manager = process(20, name="systemd")
    unit = "/user.slice/user-1000.slice/user@1000.service/app.slice/sync.service"
    service = process(50, 20, marks=(ID, MARK), service=unit)
    assert fate(SLURM, manager, service) == vetoes.ONLY_ENVIRONMENT
    assert fate(BY_VARIABLES, manager, service) == vetoes.SERVICE
    assert fate(BY_VARIABLES, manager, service._replace(service="")) == vetoes.SERVICE


@pytest.mark.parametrize(
    ("uid", "name", "expected"),
    [
        (SLURM_UID, "slurmctld", vetoes.DAEMON),
        (SLURM_UID, "slurm-mail", decision.SYSTEM_ACCOUNT),
        (ANA, "slurm-watcher", PERMITTED),
    ],
)
def test_case_a6_a_rule_never_reaps_slurms_own(uid, name, expected):
    target = process(name=name, uid=uid)
    assert (
        fate(
            Job(
                "rule",
                "r",
                uid,
                "boot",
                0,
                tracking=Tracking(named=(target.id,), named_by=model.RULE),
            ),
            target,
        )
        == expected
    )


def test_a_pid_that_a_person_names_passes_every_veto():
    sshd = daemon("sshd")
    assert fate(SGE._replace(uid=0).tracked_by(named=(sshd.id,)), sshd) == PERMITTED


def test_a_daemons_name_counts_only_with_a_system_account():
    assert fate(SGE, daemon("sshd", **IN_SGE)) == vetoes.DAEMON
    assert fate(SGE, process(name="sshd", **IN_SGE)) == PERMITTED
    assert fate(SGE, process(name="systemd", **IN_SGE)) == PERMITTED


def test_the_sshd_of_an_interactive_job_is_the_jobs():
    shepherd = daemon("sge_shepherd", 10, **IN_SGE)
    job = SGE.tracked_by(supervisors=(shepherd.id,))
    sshd = daemon("sshd", 20, 10, groups=(7,), **IN_SGE)
    assert fate(job, shepherd, sshd) == PERMITTED
    assert fate(job, shepherd, sshd, process(**IN_SGE)) == PERMITTED


@pytest.mark.parametrize(
    ("uid", "groups", "expected"),
    [
        (BEN, (7,), vetoes.OTHER_ACCOUNT),
        (0, (), vetoes.OTHER_ACCOUNT),
        (0, (7,), PERMITTED),
        (100_004, (), PERMITTED),
    ],
)
def test_setuid_programs_and_subordinate_uids_are_hers_but_no_other_account(uid, groups, expected):
    assert fate(SGE, process(uid=uid, groups=groups, **IN_SGE)) == expected


def test_another_tag_outweighs_all_but_a_cgroup_of_ours():
    in_slurms = process(cgroup=SLURMS_CGROUP, tag=33)
    assert fate(SLURM.tracked_by(cgroup=SLURMS_CGROUP), in_slurms) == vetoes.OTHER_TAG
    assert fate(SGE, process(cgroup=SGE.tracking.cgroup, tag=33)) == PERMITTED


@pytest.mark.parametrize(
    ("cgroup", "own", "expected"),
    [
        (f"{SGE.tracking.cgroup}/jobreaper-sge_2_a", (), vetoes.OTHER_CGROUP),
        (f"{SGE.tracking.cgroup}/inner", (), PERMITTED),
        (SLURMS_CGROUP, (), vetoes.OTHER_CGROUP),
        (SLURMS_CGROUP, (SLURMS_CGROUP,), PERMITTED),
        ("/jobreaper-sge_2_a", (), vetoes.OTHER_CGROUP),
        ("/jobreaper-sge_2_a", ("/jobreaper-sge_2_a",), PERMITTED),
    ],
)
def test_another_jobs_cgroup_spares_unless_we_run_in_it_too(cgroup, own, expected):
    assert fate(SGE, process(cgroup=cgroup, tag=11), own=own) == expected


def test_a_group_id_counts_under_the_jobs_own_shepherd_only():
    shepherd, script = daemon("sge_shepherd"), process(50, 20, groups=(7,))
    assert fate(BY_GROUP_ALONE, shepherd, script) == vetoes.OTHER_JOB
    assert (
        fate(BY_GROUP_ALONE.tracked_by(supervisors=(shepherd.id,)), shepherd, script) == PERMITTED
    )
    assert fate(BY_GROUP_ALONE.tracked_by(supervisors_unknown=True), shepherd, script) == PERMITTED


@pytest.mark.parametrize(
    ("job", "evidence"),
    [(SGE.tracked_by(tag=0), {"groups": (7,)}), (BY_VARIABLES, {"marks": (MARK,)})],
)
def test_an_earlier_jobs_leftover_hands_a_reused_id_on_to_its_children(job, evidence):
    child = process(50, 20, **evidence)
    assert fate(job, process(20, start=60, **evidence), child) == vetoes.OTHER_JOB
    assert fate(job, process(20, start=60, name="tini", uid=0), child) == PERMITTED


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"ppid": 20}, vetoes.SERVICE),
        ({"login": "audit-4"}, vetoes.SERVICE),
        ({"service": "/system.slice/atd.service"}, vetoes.SERVICE),
        ({"service": "/system.slice/slurmd.service"}, PERMITTED),
    ],
)
def test_variables_that_went_by_at_allow_no_signal(fields, expected):
    atd = daemon("atd", start=5)
    assert fate(BY_VARIABLES, atd, process(marks=(MARK,), **fields)) == expected


@pytest.mark.parametrize(
    ("launcher", "expected"), [("pbs_mom", vetoes.SERVICE), ("sshd", PERMITTED)]
)
def test_a_job_that_a_login_submitted_with_its_variables_is_not_that_login(launcher, expected):
    job = Job("torque", "1", ANA, "boot", 100, "a", tracking=Tracking(tag=11))
    shell = process(50, 20, login="from-10.0.0.1-4000")
    assert fate(job, daemon(launcher, start=5), shell, ties={shell.login: (job, "")}) == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, vetoes.RESTARTED_DAEMON),
        ({"start": 110}, PERMITTED),
        ({"groups": (7,)}, PERMITTED),
        ({"ppid": 10}, PERMITTED),
    ],
)
def test_after_a_restart_the_cgroup_and_tag_are_not_enough(fields, expected):
    script, cron = process(10, **IN_SGE), daemon("cron", **IN_SGE)
    assert fate(SGE, script, cron, process(**IN_SGE, **fields)) == expected


def test_a_restarted_execd_gives_the_ended_jobs_group_id_to_a_later_job():
    execd, later = daemon("sge_execd", **IN_SGE), process(groups=(7,), **IN_SGE)
    assert fate(SGE.tracked_by(until=140), execd, later) == vetoes.RESTARTED_DAEMON
    assert fate(SGE.tracked_by(until=160), execd, later) == PERMITTED
    assert fate(SGE, execd, later) == vetoes.RESTARTED_DAEMON


def test_a_daemon_that_the_jobs_login_restarted_hands_on_the_logins_cgroup():
    cgroup = "/session-4.scope/jobreaper-login-4"
    orphan, ties = process(cgroup=cgroup, login="cgroup-4"), {"cgroup-4": (SLURM, "")}
    assert (
        fate(SLURM, daemon("slurmd", cgroup=cgroup), orphan, ties=ties) == vetoes.RESTARTED_DAEMON
    )
    assert fate(SLURM, daemon("sshd", cgroup=cgroup), orphan, ties=ties) == PERMITTED


@pytest.mark.parametrize(("job", "inherited"), [(SGE, IN_SGE), (BY_GROUP_ALONE, {})])
def test_a_subreaper_in_the_job_does_not_vouch_for_a_daemons_orphans(job, inherited):
    tini = process(10, name="tini", groups=(7,), **inherited)
    cron, orphan = daemon("cron", 20, 10, **inherited), process(50, 10, **inherited)
    assert fate(job, tini, cron, orphan) == vetoes.RESTARTED_DAEMON
    assert fate(job, tini, cron, orphan._replace(sid=10)) == PERMITTED
    assert fate(job, tini, cron, orphan._replace(start=115)) == PERMITTED


@pytest.mark.parametrize("other_id", ["1", "2"])
def test_another_runs_supervisor_with_the_jobs_tag_shows_a_restart(other_id):
    job = Job("htcondor", "1", ANA, "boot", 100, "a", tracking=Tracking(tag=11, until=200))
    starter = daemon("condor_starter", tag=11)
    other = Job(
        "htcondor", other_id, ANA, "boot", 120, "b", tracking=Tracking(supervisors=(starter.id,))
    )
    theirs = process(50, 20, tag=11)
    assert fate(job, starter, theirs, others=[other]) == vetoes.RESTARTED_DAEMON


def test_a_reused_group_id_does_not_take_a_process_from_its_job():
    later = Job("sge", "2", ANA, "boot", 170, "a", tracking=Tracking(group=7, tag=12))
    assert (
        fate(BY_GROUP_ALONE.tracked_by(until=160), process(groups=(7,)), others=[later])
        == PERMITTED
    )
    tagged = process(80, groups=(7,), tag=11)
    assert fate(SGE.tracked_by(until=160), tagged, others=[later]) == PERMITTED


def test_a_reruns_cgroup_does_not_take_a_process_with_the_earlier_tag():
    rerun = SLURM._replace(attempt="b", start=140).tracked_by(tag=23, cgroup=SLURMS_CGROUP)
    assert fate(SLURM, process(cgroup=SLURMS_CGROUP, tag=22), others=[rerun]) == PERMITTED


def test_a_site_prologs_daemon_lacks_the_group_id():
    job = SGE.tracked_by(shared_with_site_hooks=True)
    assert fate(job, process(**IN_SGE)) == vetoes.SITE_HOOK
    assert fate(job, process(groups=(7,), **IN_SGE)) == PERMITTED


def test_a_site_prologs_daemon_is_outside_a_scope_that_the_scheduler_made():
    scope = "/ocs.slice/ocs-jobs.slice/ocs.1.scope"
    job = SGE.tracked_by(cgroup=scope, group=0, shared_with_site_hooks=True)
    assert fate(job, process(cgroup="/ocs.slice/ocs-shepherds.scope", tag=11)) == vetoes.SITE_HOOK
    assert fate(job, process(cgroup=scope, tag=11)) == PERMITTED


@pytest.mark.parametrize(
    "unit", ["ocs.{}.scope", "ocs.{}.3.scope", "ocs-jobs-{0}.slice/ocs.{0}-1.node2.scope"]
)
def test_a_scope_of_open_cluster_scheduler_names_its_job(unit):
    own, other = (f"/ocs.slice/ocs-jobs.slice/{unit.format(job_id)}" for job_id in (1, 12))
    assert fate(SGE, process(cgroup=own, tag=11)) == PERMITTED
    assert fate(SGE, process(cgroup=other, tag=11)) == vetoes.OTHER_CGROUP


def test_a_system_jobs_leftovers_are_reaped_only_if_the_policy_asks():
    shepherd, leftover = daemon("sge_shepherd", 10), process(uid=0, **IN_SGE)
    job = SGE._replace(uid=0).tracked_by(supervisors=(shepherd.id,))
    assert fate(job, leftover) == vetoes.SYSTEM_JOB
    assert fate(job, leftover, policy=REAPS_SYSTEM_JOBS) == PERMITTED
    assert fate(job, shepherd, leftover._replace(ppid=10)) == PERMITTED
    assert (
        fate(Job("run", "run-1", 0, "boot", 100, tracking=Tracking(tag=11)), process(uid=0, tag=11))
        == PERMITTED
    )


@pytest.mark.parametrize("uid", [512, 1_500_000_123])
def test_a_directory_users_job_is_no_system_job(uid):
    assert fate(SGE._replace(uid=uid), process(uid=uid, **IN_SGE)) == PERMITTED


def test_those_who_end_the_job_get_no_verdict():
    assert fate(SGE, process(**IN_SGE), callers=Callers(pids={50})) is None


def test_a_permit_does_not_outlast_becoming_a_daemon():
    job, script = SGE._replace(uid=0), process(uid=0, **IN_SGE)
    earlier = {script.id: verdicts(job, script, policy=REAPS_SYSTEM_JOBS)[50]}
    assert fate(job, script, earlier=earlier) == PERMITTED
    assert fate(job, script._replace(name="sshd"), earlier=earlier) == vetoes.DAEMON


def test_a_process_that_was_read_briefly_gets_no_permit():
    verdict = verdicts(SGE, process(cgroup=SGE.tracking.cgroup, is_brief=True))[50]
    assert (verdict.job, verdict.permit) == (SGE, None)


def test_the_cgroup_alone_decides_only_where_no_veto_could_hold():
    assert decision.cgroup_decides(SGE, Node([], [SGE], ACCOUNTS))
    assert not decision.cgroup_decides(SGE, Node([daemon("cron", **IN_SGE)], [SGE], ACCOUNTS))


@pytest.mark.parametrize(
    ("sessions", "is_released", "expected"),
    [
        ([("n1", MARK)], False, ""),
        ([("laptop", MARK)], False, logins.FROM_ELSEWHERE),
        ([("n1",)], False, logins.UNCLAIMED),
        ([("laptop",)], False, None),
        ([("n1", MARK), ("n1",)], False, logins.PARTLY_UNCLAIMED),
        ([("n1", MARK), ("n1", OTHER_MARK)], False, logins.SHARED),
        ([("n1", MARK), ("n1", OTHER_MARK)], True, ""),
    ],
)
def test_a_login_ends_with_the_last_job_that_claims_it(sessions, is_released, expected):
    claims = [Claim("audit-4", 150, source, tuple(marks)) for source, *marks in sessions]
    assert logins.objection(SLURM, claims, "n1".__eq__, lambda claim: is_released) == expected


def test_an_anchor_or_a_sessions_leader_ties_what_has_no_other_evidence():
    keeper = process(10)
    job = Job(
        "run",
        "run-1",
        ANA,
        "boot",
        100,
        tracking=Tracking(anchor=keeper.id, supervisors=(keeper.id,)),
    )
    leader = process(20, 10)
    assert fate(job, keeper, leader) == PERMITTED
    assert fate(job, keeper, leader, process(sid=20)) == PERMITTED
    assert fate(job, keeper, leader, process()) is None


@pytest.mark.parametrize("fields", [{"uid": BEN}, {"tag": 33}])
def test_variables_do_not_tie_another_person_or_another_jobs_process(fields):
    assert fate(BY_VARIABLES, process(marks=(MARK,), **fields)) is None


def test_a_dry_run_gives_no_permit():
    assert verdicts(SGE, process(**IN_SGE), dry_run=True)[50].is_observed


def test_a_daemon_that_roots_login_restarted_hands_on_its_audit_session():
    job = SLURM._replace(uid=0)
    orphan = process(uid=0, login="audit-4")
    settings = {"ties": {"audit-4": (job, "")}, "policy": REAPS_SYSTEM_JOBS}
    slurmd = daemon("slurmd", login="audit-4")
    assert fate(job, slurmd, orphan, **settings) == vetoes.RESTARTED_DAEMON
    assert fate(job, slurmd._replace(login=""), orphan, **settings) == PERMITTED


def test_a_group_id_alone_counts_only_for_a_job_that_lacks_a_cgroup_or_a_tag():
    assert fate(SGE, process(50, groups=(7,))) == vetoes.ONLY_GROUP
    assert fate(SGE.tracked_by(cgroup=""), process(50, groups=(7,))) == PERMITTED


def under_shepherd(job):
    shepherd = daemon("sge_shepherd", 10, **IN_SGE)
    return job.tracked_by(supervisors=(shepherd.id,)), shepherd


def test_the_command_of_roots_qrsh_is_its_own_tree_and_no_leftover():
    job, shepherd = under_shepherd(SGE._replace(uid=0))
    starter = process(20, 10, "qrsh_starter", 0, **IN_SGE)
    command, callers = process(50, 20, uid=0, **IN_SGE), Callers(names=["qrsh_starter"])
    assert fate(job, shepherd, starter, command, callers=callers) == PERMITTED
    assert fate(job, shepherd, command._replace(ppid=1)) == vetoes.SYSTEM_JOB


@pytest.mark.parametrize(
    ("scripts_uid", "expected"), [(0, PERMITTED), (ANA, vetoes.RESTARTED_DAEMON)]
)
def test_a_sites_script_may_start_the_jobs_sshd_but_not_the_owners(scripts_uid, expected):
    job, shepherd = under_shepherd(SGE)
    script, sshd = process(20, 10, "sh", scripts_uid, **IN_SGE), daemon("sshd", 30, 20, **IN_SGE)
    assert fate(job, shepherd, script, sshd, process(50, **IN_SGE)) == expected


@pytest.mark.parametrize(("tag", "expected"), [(0, PERMITTED), (22, vetoes.RESTARTED_DAEMON)])
def test_an_sshd_that_slurm_adopted_is_not_one_that_the_job_restarted(tag, expected):
    job = SLURM.tracked_by(cgroup=SLURMS_CGROUP)
    sshd = daemon("sshd", cgroup=f"{SLURMS_CGROUP}/step_extern", tag=tag)
    assert fate(job, sshd, process(50, cgroup=f"{SLURMS_CGROUP}/step_0", tag=22)) == expected


def test_an_sshd_in_one_of_slurms_other_steps_was_restarted_even_if_it_has_no_tag():
    job, step = SLURM.tracked_by(cgroup=SLURMS_CGROUP), f"{SLURMS_CGROUP}/step_batch"
    found = fate(job, daemon("sshd", cgroup=step), process(50, cgroup=step))
    assert found == vetoes.RESTARTED_DAEMON


def test_the_jobs_group_id_shows_nothing_under_an_execd_that_the_job_restarted():
    execd, shepherd = daemon("sge_execd", **IN_SGE), daemon("sge_shepherd", 30, 20, **IN_SGE)
    found = fate(SGE, execd, shepherd, process(50, 30, groups=(7,), **IN_SGE))
    assert found == vetoes.RESTARTED_DAEMON
