import pytest

from jobreaper.config.policy import ENFORCE, OBSERVE, Policy, Rule
from jobreaper.kernel import proc
from jobreaper.model import Accounts, Job, Process, ProcessId, TrackedJob, Tracking, Verdict, mark
from jobreaper.reaping import current_mode, logins, rules, vetoes
from jobreaper.reaping.node import Node
from jobreaper.reaping.rules import Subject

ANA, BEN, SLURM = 1000, 1001, 64030
ACCOUNTS = Accounts(local=frozenset((0, ANA, BEN, SLURM)))
JOB = Job(
    "slurm",
    "1",
    ANA,
    "boot",
    100,
    queue="test",
    tracking=Tracking(tag=11, supervisors=(ProcessId(9, 100),)),
)
HELPER = Process(50, 200, 1, name="helper", uid=ANA)
STEPD = Process(8, 90, 1, name="slurmstepd", uid=0)


def subject(process, objection=None, *, job_runs=True, is_unread=False):
    verdict = None if objection is None else Verdict(process, JOB, ("tag",), objection)
    node = Node([STEPD, process], [JOB], ACCOUNTS)
    found = rules.subject(process, verdict, node, job_runs=job_runs, is_unread=is_unread)
    return found and (found.job, found.in_job)


def broken_by(rule, *processes, in_job=False, commands=None, finished=()):
    subjects = [Subject(each, None, in_job) for each in processes]
    found = rules.breaches(rule, subjects, commands or {}, finished)
    return [each.process.pid for breach in found for each in breach.subjects]


@pytest.mark.parametrize(
    "process",
    [
        HELPER._replace(name="slurmctld", uid=SLURM),
        HELPER._replace(uid=SLURM),
        HELPER._replace(uid=0),
        HELPER._replace(name="systemd"),
        HELPER._replace(pid=9, start=100),
    ],
)
def test_case_a6_no_rule_applies_to_daemons_system_accounts_or_supervisors(process):
    assert subject(process) is None


def test_a_directory_user_with_a_large_uid_is_subject_to_rules():
    assert subject(HELPER._replace(name="slurmctld", uid=SLURM + 1)) == (None, False)


@pytest.mark.parametrize(
    "sign",
    [
        {"tag": 77},
        {"cgroup": "/jobreaper-sge_7"},
        {"cgroup": "/system.slice/slurmstepd.scope/job_7/step_0"},
        {"ppid": STEPD.pid},
        {"marks": (mark("SLURM_JOB", "7"),)},
    ],
)
def test_any_sign_of_an_unknown_job_counts_as_in_a_job(sign):
    assert subject(HELPER._replace(**sign)) == (None, True)


def test_unread_variables_may_name_a_job():
    assert subject(HELPER, is_unread=True) == (None, True)


@pytest.mark.parametrize(
    ("objection", "job_runs", "expected"),
    [
        ("", True, (JOB, True)),
        ("", False, (JOB, False)),
        (logins.SHARED, False, (JOB, True)),
        (vetoes.OTHER_ACCOUNT, True, (JOB, True)),
        (vetoes.ONLY_ENVIRONMENT, True, (None, True)),
        (vetoes.ONLY_ENVIRONMENT, False, (JOB, False)),
        (vetoes.RESTARTED_DAEMON, False, (JOB, False)),
        (vetoes.SERVICE, False, (None, False)),
        (logins.UNCLAIMED, True, (None, False)),
        (vetoes.OTHER_JOB, False, (None, True)),
    ],
)
def test_whose_mode_holds_for_a_tied_process(objection, job_runs, expected):
    assert subject(HELPER, objection, job_runs=job_runs) == expected


@pytest.mark.parametrize(
    ("queue", "expected"), [("test", ENFORCE), ("long", OBSERVE), ("unwired", OBSERVE)]
)
def test_case_a4_a_rule_reaps_only_in_an_enforced_queue(monkeypatch, queue, expected):
    monkeypatch.setattr(
        current_mode, "of_scheduler", lambda name: {"test": ENFORCE, "long": OBSERVE}
    )
    job, policy = JOB._replace(queue=queue), Policy()
    watches = {job.key: TrackedJob(job, ENFORCE, (), (), "")}
    assert current_mode.mode_for_rule(Subject(HELPER, job, True), watches, policy) == expected
    assert current_mode.mode_for_rule(Subject(HELPER, None, True), watches, policy) == OBSERVE
    assert current_mode.mode_for_rule(Subject(HELPER, None, False), watches, policy) == ENFORCE


def test_a_rule_reaches_into_jobs_only_if_it_says_so():
    rule = Rule("r", program="helper", max_count=0)
    assert broken_by(rule, HELPER, in_job=True) == []
    assert broken_by(rule._replace(in_jobs=True), HELPER, in_job=True) == [50]


def test_max_count_takes_each_users_eldest():
    younger, bens = HELPER._replace(pid=40, start=300), HELPER._replace(pid=60, uid=BEN)
    assert broken_by(Rule("r", program="helper", max_count=1), younger, HELPER, bens) == [50]


def test_max_age_takes_only_the_old(monkeypatch):
    monkeypatch.setattr(proc, "age", lambda process: 1000 - process.start)
    younger = HELPER._replace(pid=40, start=950)
    assert broken_by(Rule("r", program="helper", max_age=60), HELPER, younger) == [50]


def test_jobs_gone_takes_only_finished_managers():
    other = HELPER._replace(pid=40)
    assert broken_by(Rule("r", jobs_gone=True), HELPER, other, finished={HELPER.id}) == [50]


@pytest.mark.parametrize(
    ("wanted", "name", "command", "expected"),
    [
        ({"program": "other"}, "helper", "helper", []),
        ({"command": "--serve"}, "helper", "helper --serve", [50]),
        ({"command": "--serve"}, "helper", "helper", []),
        ({"command": ".*"}, "helper", None, []),
        ({"program": "globus-job-manager"}, "globus-job-mana", "sh /b/globus-job-manager", [50]),
        ({"program": "globus-job-manager"}, "globus-job-mana", "globus-job-manager-script", []),
    ],
)
def test_what_a_rule_matches(wanted, name, command, expected):
    commands = {HELPER.id: command} if command else {}
    rule = Rule("r", max_count=0, **wanted)
    assert broken_by(rule, HELPER._replace(name=name), commands=commands) == expected
