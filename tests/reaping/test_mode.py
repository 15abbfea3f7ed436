import pytest

from jobreaper.config.policy import ENFORCE, EVERY_QUEUE, OBSERVE, POLICY_ALONE, UNWIRED, Policy
from jobreaper.reaping import mode

ALL_WIRED = {EVERY_QUEUE: ENFORCE}
ONLY_TEST = {"test": ENFORCE}
ALL_BUT_LONG = {EVERY_QUEUE: ENFORCE, "long": UNWIRED}
LONG_OBSERVED = Policy(queues=(("long", {"mode": OBSERVE}),))
ONLY_TEST_ENFORCED = Policy(OBSERVE, queues=(("test", {"mode": ENFORCE}),))


@pytest.mark.parametrize(
    ("queue", "policy", "wiring", "at_start", "expected"),
    [
        ("test", Policy(), ALL_WIRED, ENFORCE, ENFORCE),
        ("test", Policy(OBSERVE), ALL_WIRED, ENFORCE, OBSERVE),
        ("test", Policy(), {"test": OBSERVE}, ENFORCE, OBSERVE),
        ("test", Policy(), ALL_WIRED, OBSERVE, OBSERVE),
        ("test", Policy(), {}, ENFORCE, OBSERVE),  # case A5: after `uninstall`
        ("test", Policy(), ONLY_TEST, ENFORCE, ENFORCE),
        ("long", Policy(), ONLY_TEST, ENFORCE, OBSERVE),
        ("test", Policy(), ALL_BUT_LONG, ENFORCE, ENFORCE),
        ("long", Policy(), ALL_BUT_LONG, ENFORCE, OBSERVE),
        ("test", LONG_OBSERVED, ALL_WIRED, ENFORCE, ENFORCE),
        ("long", LONG_OBSERVED, ALL_WIRED, ENFORCE, OBSERVE),
        ("test", ONLY_TEST_ENFORCED, ALL_WIRED, ENFORCE, ENFORCE),
        ("", Policy(), POLICY_ALONE, ENFORCE, ENFORCE),
    ],
)
def test_policy_wiring_and_start_must_all_enforce(queue, policy, wiring, at_start, expected):
    assert mode.of_job(queue, policy, wiring, at_start) == expected


@pytest.mark.parametrize(
    ("policy", "wiring", "expected"),
    [
        (Policy(), ALL_WIRED, ENFORCE),
        (Policy(), ONLY_TEST, OBSERVE),
        (Policy(), ALL_BUT_LONG, OBSERVE),
        (LONG_OBSERVED, ALL_WIRED, OBSERVE),
        (ONLY_TEST_ENFORCED, ALL_WIRED, OBSERVE),
    ],
)
def test_an_unknown_queue_is_enforced_only_if_all_are(policy, wiring, expected):
    assert mode.of_job(None, policy, wiring, ENFORCE) == expected


def test_one_queue_must_be_enforced_by_both_policy_and_wiring():
    assert mode.enforces_any_queue(ONLY_TEST_ENFORCED, ALL_WIRED)
    assert not mode.enforces_any_queue(ONLY_TEST_ENFORCED, {"long": ENFORCE})


@pytest.mark.parametrize(
    ("queue", "wiring", "expected"),
    [
        ("test", {"test": OBSERVE}, True),
        ("long", ONLY_TEST, False),
        ("long", ALL_BUT_LONG, False),
        (None, ONLY_TEST, True),
        (None, {}, False),
    ],
)
def test_which_jobs_a_start_hook_tracks(queue, wiring, expected):
    assert mode.is_wired(queue, wiring) == expected


def test_a_node_only_observes_if_something_is_wired_and_nothing_enforced():
    assert mode.only_observes([{"test": OBSERVE}, {}])
    assert not mode.only_observes([{"test": OBSERVE}, ONLY_TEST])
    assert not mode.only_observes([{}, {}])
