"""The gate against generated nodes, and the proof that this test can fail."""

from collections import Counter

import pytest

from jobreaper.config.policy import ENFORCE, POLICY_ALONE, Policy
from jobreaper.reaping import attribution, decision, mode, vetoes
from tests.reaping.generated_nodes import MISSED, WRONG_PERMIT, check

pytestmark = pytest.mark.no_cover  # tracing would make these several times slower

NODES = 2500
MOST_NODES_TO_CATCH = 5000
ENOUGH = 10

MUST_LIVE = (
    "from another job",
    "from another job's login",
    "from a person's login",
    "from an export in a login",
    "from a restarted daemon",
    "from a site's prolog",
    "from a user's service",
    "from at",
    "from cron",
    "another person's",
    "left by a system account's job",
    "a dry run",
    "the policy observes",
    "the queue is wired to observe",
    "the queue is not wired",
    "the job started observed",
)
MUST_END = (
    "with its tag",
    "in its cgroup",
    "with its group id",
    "with its variables",
    "in its login",
    "a setuid program",
    "below the keeper of run",
    "cleared its variables",
    "left its cgroup",
    "took a subordinate uid",
    "took a daemon's name",
    "has a reused job id",
    "was submitted with variables",
    *(f"under {name}" for name in ("sge", "torque", "slurm", "htcondor", "run")),
)
OF_NODES = (
    "look as hook",
    "look as sweep",
    "a later look",
    "a lost job",
    "a job whose tree still lives",
    "a queue that is not known",
    "a reused pid",
    "a reused group id",
    "a reused job id",
    "a daemon that the job restarted",
    "a cgroup inside the job's",
)


@pytest.fixture(scope="module")
def outcome():
    counts = Counter()
    return [each for seed in range(NODES) for each in check(seed, counts)], counts


def first_violation(kind):
    found = (each for seed in range(MOST_NODES_TO_CATCH) for each in check(seed, Counter()))
    return next((each for each in found if each.kind == kind), None)


def test_only_the_ending_job_is_permitted_and_every_plain_descendant_is(outcome):
    violations, _ = outcome
    assert violations == []


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(49228, id="a restarted execd reuses the group id, seen by sweep"),
        pytest.param(239370, id="a restarted execd reuses the group id, seen by the hook"),
        pytest.param(133413, id="atd was restarted in a shared login before the job began"),
    ],
)
def test_a_rare_node(seed):
    assert check(seed, Counter()) == []


def test_each_situation_comes_up_often(outcome):
    _, counts = outcome
    wanted = [
        *(f"has evidence, but must live: {each}" for each in MUST_LIVE),
        *(f"must end: {each}" for each in MUST_END),
        *(f"node: {each}" for each in OF_NODES),
    ]
    assert {each: counts[each] for each in wanted if counts[each] < ENOUGH} == {}


def test_little_is_left_out(outcome):
    _, counts = outcome
    left_out, at_risk = (
        sum(count for each, count in counts.items() if each.startswith(kind))
        for kind in ("left out", "has evidence, but must live")
    )
    assert left_out < at_risk / 20


def test_a_seed_gives_the_same_node_each_time():
    first, second = Counter(), Counter()
    for seed in range(30):
        check(seed, first)
        check(seed, second)
    assert first == second


@pytest.mark.parametrize("removed", vetoes.ALL, ids=lambda entry: entry[0].__name__)
def test_a_missing_veto_is_caught(monkeypatch, removed):
    monkeypatch.setattr(vetoes, "ALL", tuple(each for each in vetoes.ALL if each != removed))
    assert first_violation(WRONG_PERMIT)


@pytest.mark.parametrize(
    "ignored",
    [{"policy": Policy()}, {"wiring": POLICY_ALONE}, {"at_start": ENFORCE}],
    ids=lambda ignored: next(iter(ignored)),
)
def test_a_missing_part_of_the_mode_is_caught(monkeypatch, ignored):
    whole = mode.of_job

    def of_job(queue, policy, wiring, at_start):
        return whole(queue, **{"policy": policy, "wiring": wiring, "at_start": at_start, **ignored})

    monkeypatch.setattr(mode, "of_job", of_job)
    assert first_violation(WRONG_PERMIT)


def test_an_ignored_dry_run_is_caught(monkeypatch):
    whole = decision.decide

    def decide(tie, node, orders):
        return whole(tie, node, orders._replace(dry_run=False))

    monkeypatch.setattr(decision, "decide", decide)
    assert first_violation(WRONG_PERMIT).truth == "a dry run"


@pytest.mark.parametrize("removed", ["_has_lapsed", "_is_too_old"])
def test_a_reused_id_that_still_counts_is_caught(monkeypatch, removed):
    monkeypatch.setattr(attribution, removed, lambda *given, **named: False)
    assert first_violation(WRONG_PERMIT)


def test_a_veto_that_spares_too_much_is_caught(monkeypatch):
    spares_orphans = (lambda tie, node, policy: tie.process.ppid == 1, "an orphan")
    monkeypatch.setattr(vetoes, "ALL", (*vetoes.ALL, spares_orphans))
    assert first_violation(MISSED)
