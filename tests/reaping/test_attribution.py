import pytest
from hypothesis import given
from hypothesis import strategies as some

from jobreaper.model import Accounts, Job, Process, ProcessId, Tracking, mark
from jobreaper.reaping import decision, vetoes
from jobreaper.reaping.node import Node

SPOOL, ID = mark("SGE_JOB_SPOOL_DIR", "/a/1.1"), mark("JOB_ID", "1")
JOB = Job(
    "sge",
    "1",
    1000,
    "boot",
    100,
    tracking=Tracking(cgroup="/s/jobreaper-sge_1", group=7, tag=11, marks=(SPOOL,), hints=(ID,)),
)
OTHER = Job(
    "sge", "2", 1000, "boot", 150, tracking=Tracking(cgroup="/s/jobreaper-sge_2", group=8, tag=22)
)


def process(pid=50, start=200, uid=1000, **fields):
    return Process(pid, start, uid=uid, **fields)


def attribute(processes, jobs, earlier=None):
    node = Node(processes, jobs, Accounts())
    return decision.judge(processes, node, decision.Orders(), earlier)


def judge(subject, *jobs, beside=()):
    verdict = attribute([subject, *beside], jobs or [JOB, OTHER]).get(subject.pid)
    return verdict and (verdict.job.id, verdict.evidence, verdict.objection)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, None),
        ({"cgroup": "/s/jobreaper-sge_1"}, ("1", ("cgroup",), "")),
        ({"cgroup": "/s/jobreaper-sge_1/inner"}, ("1", ("cgroup",), "")),
        ({"cgroup": "/s/jobreaper-sge_10"}, None),
        ({"groups": (5, 7)}, ("1", ("group",), vetoes.ONLY_GROUP)),
        ({"groups": (5, 7), "tag": 11}, ("1", ("group", "tag"), "")),
        ({"groups": (0,)}, None),
        ({"tag": 11}, ("1", ("tag",), "")),
        ({"tag": 11, "start": 99}, None),
        ({"groups": (7,), "uid": 0}, None),
        ({"cgroup": "/s/jobreaper-sge_2", "groups": (7,), "tag": 11}, ("2", ("cgroup",), "")),
        ({"groups": (7,), "tag": 33}, ("1", ("group",), vetoes.OTHER_TAG)),
        (
            {"cgroup": JOB.tracking.cgroup, "tag": 11, "uid": 0},
            ("1", ("cgroup", "tag"), vetoes.OTHER_ACCOUNT),
        ),
        ({"cgroup": JOB.tracking.cgroup, "groups": (7,), "uid": 0}, ("1", ("cgroup", "group"), "")),
        ({"marks": (ID,)}, ("1", ("job-id",), vetoes.ONLY_ENVIRONMENT)),
        ({"marks": (SPOOL,)}, ("1", ("environment",), vetoes.ONLY_ENVIRONMENT)),
        ({"marks": (ID, mark("SGE_JOB_SPOOL_DIR", "/a/1.2"))}, None),
    ],
)
def test_evidence(fields, expected):
    assert judge(process(**fields)) == expected


def test_a_mark_signals_where_nothing_stronger_is_to_be_had_and_an_id_never():
    job = JOB.tracked_by(trust_marks=True)
    assert judge(process(marks=(SPOOL,)), job)[2] == ""
    assert judge(process(marks=(ID,)), job)[2] == vetoes.ONLY_ENVIRONMENT


def test_a_group_id_lapses():
    assert judge(process(groups=(7,)), JOB, OTHER.tracked_by(group=7))[0] == "2"
    assert judge(process(groups=(7,)), JOB.tracked_by(until=199)) is None


def test_ancestry_and_session_come_from_a_process_that_is_tied():
    tied, spared = process(40, 190, tag=11), process(41, 190, marks=(ID,))
    assert judge(process(ppid=40), beside=[tied]) == ("1", ("ancestry",), "")
    assert judge(process(sid=40), beside=[tied]) == ("1", ("session",), "")
    assert judge(process(ppid=41, sid=41), beside=[spared]) is None
    assert judge(process(ppid=40, start=180), beside=[tied]) is None  # the pid was reused


def test_a_process_stays_tied_when_its_parent_has_died():
    earlier = attribute([process(40, 190, tag=11), process(ppid=40)], [JOB])
    known = {verdict.process.id: verdict for verdict in earlier.values()}
    assert attribute([process(ppid=1)], [JOB], known)[50].job is JOB
    assert attribute([process(ppid=1, start=300)], [JOB], known) == {}


def test_supervisors_are_never_the_jobs():
    assert judge(process(tag=11), JOB.tracked_by(supervisors=(ProcessId(50, 200),))) is None


processes = some.lists(
    some.builds(
        Process,
        pid=some.integers(2, 12),
        start=some.integers(90, 210),
        ppid=some.integers(1, 12),
        sid=some.integers(1, 12),
        uid=some.sampled_from([0, 1000, 1001]),
        groups=some.sampled_from([(), (0,), (7,), (8,)]),
        tag=some.sampled_from([0, 11, 22, 33]),
        cgroup=some.sampled_from(["", "/s", JOB.tracking.cgroup, OTHER.tracking.cgroup]),
        marks=some.sampled_from([(), (ID,), (SPOOL, ID)]),
    ),
    unique_by=lambda each: each.pid,
)


@given(processes)
def test_no_process_may_be_signalled_without_evidence(population):
    verdicts = attribute(population, [JOB, OTHER])
    allowed = {pid: verdict.job for pid, verdict in verdicts.items() if not verdict.objection}
    for each in (each for each in population if each.pid in allowed):
        job = allowed[each.pid]
        if each.cgroup != job.tracking.cgroup:
            assert each.cgroup not in (JOB.tracking.cgroup, OTHER.tracking.cgroup)
            assert (each.uid, each.start >= job.start) == (job.uid, True)
            inherited = job in (allowed.get(each.ppid), allowed.get(each.sid))
            assert job.tracking.group in each.groups or each.tag == job.tracking.tag or inherited


@given(processes, some.randoms(), some.sampled_from([7, 8]))
def test_no_process_gets_two_jobs_whatever_the_order(population, chance, later_group):
    jobs = [JOB, OTHER.tracked_by(group=later_group)]
    together = attribute(population, jobs)
    shuffled = list(population)
    chance.shuffle(shuffled)
    assert attribute(shuffled, jobs[::-1]) == together
    known = {verdict.process.id: verdict for verdict in together.values()}
    again = attribute(population, jobs, known)
    assert {pid: each.job for pid, each in again.items()} == {
        pid: each.job for pid, each in together.items()
    }


@given(processes)
def test_a_hook_that_knows_only_its_own_job_signals_nothing_with_the_others_tag(population):
    for verdict in attribute(population, [JOB]).values():
        if (
            verdict.process.tag == OTHER.tracking.tag
            and verdict.process.cgroup != JOB.tracking.cgroup
        ):
            assert verdict.objection


@pytest.mark.parametrize(
    "difference",
    [
        {},
        {"uid": 1001},
        {"tag": 22},
        {"tag": 0},
        {"cgroup": OTHER.tracking.cgroup},
        {"freezer": "freezer:/slurm/uid_1000/job_9/step_0"},
        {"ppid": 40},
        {"sid": 50},
        {"groups": (7,)},
        {"marks": (SPOOL,)},
        {"name": "sshd", "uid": 0},
    ],
    ids=str,
)
@pytest.mark.parametrize("named", [(), (ProcessId(50, 200),), (ProcessId(51, 200),)])
def test_processes_of_one_tick_get_the_verdicts_that_each_would_alone(
    monkeypatch, difference, named
):
    alike = {"tag": 11, "sid": difference.get("sid", 0)}
    crowd = [process(40, 190, tag=11), process(**alike), process(51, **{**alike, **difference})]
    crowd += [process(52, **alike), process(53, **alike)]
    node = Node(crowd, [JOB.tracked_by(named=named), OTHER], Accounts())
    orders = decision.Orders(modes={JOB.key: "enforce"})
    together = decision.judge(crowd, node, orders)
    monkeypatch.setattr(decision, "_are_alike", lambda *given: False)
    assert together == decision.judge(crowd, node, orders)
    assert together[53].job.id == "1"
