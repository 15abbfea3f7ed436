"""The decisions, on a simulated cluster that asserts the rules at every call."""

import pytest

from jobreaper.config.policy import Reboot
from jobreaper.state.reboots import DRAINING, FAILED, WAITING, Turn
from tests.reboots.simulation import ADMINS_NOTE, DAY, HOUR, Cluster, Faults, Killed

POLICY = Reboot("reboot", health_check="check", max_uptime=10 * DAY, healthy_within=HOUR)


@pytest.mark.slow  # under coverage it takes two minutes
def test_a_thousand_nodes_for_a_hundred_days(capsys):
    faults = Faults(
        0.02, 0.005, 0.02, never_returns=0.003, stays_unhealthy=0.003, admin_drains=0.02
    )
    cluster = Cluster(1000, POLICY._replace(max_out=50, max_failures=5), faults)
    cluster.live(100, step=HOUR / 2)
    with capsys.disabled():
        print(
            f"\n{len(cluster.intervals)} intervals, mean {cluster.mean_interval / DAY:.2f} days;"
            f" {cluster.failures} failures; {cluster.share_lost:.2%} of node time lost"
        )
    assert cluster.most_out == 50
    assert cluster.failures > 10
    assert abs(cluster.mean_interval / POLICY.max_uptime - 1) < 0.1


def test_nodes_that_were_booted_together_do_not_come_due_together():
    cluster = Cluster(200, POLICY._replace(max_out=200), use=0)
    cluster.live(10.2)
    assert all(node.boots == 1 for node in cluster.nodes.values())
    assert cluster.most_out < 20


@pytest.mark.parametrize(("away", "phase"), [(DAY, FAILED), (HOUR / 3, DRAINING)])
def test_a_node_that_dies_with_a_job_listed_fails_but_a_long_job_is_waited_for(away, phase):
    cluster = Cluster(1, POLICY)
    cluster.time = 11 * DAY
    cluster.nodes["n0"].busy = True
    cluster._show("n0")
    for _ in range(2):
        cluster.tick()
        cluster.nodes["n0"].booted = cluster.time + away
        for _ in range(8):
            cluster.time += HOUR / 4
            cluster.tick()
    assert cluster.saved.turns["n0"].phase == phase and not cluster.nodes["n0"].boots


@pytest.mark.parametrize("never_returns", [0, 1])
def test_the_time_to_return_counts_from_an_order_that_came_late(mocker, never_returns):
    cluster = Cluster(1, POLICY, Faults(never_returns=never_returns))
    cluster.time = 11 * DAY
    killed = mocker.patch.object(cluster, "reboot", side_effect=Killed)
    cluster.tick()
    mocker.stop(killed)
    cluster.time += HOUR
    cluster.tick()
    assert cluster.nodes["n0"].boots == 1 and not cluster.failures
    cluster.time += HOUR
    cluster.tick()
    assert cluster.failures == never_returns


def test_idle_nodes_go_first():
    cluster = Cluster(2, POLICY._replace(max_uptime=10 * DAY))
    cluster.time = 9.999 * DAY
    cluster.nodes["n0"].busy = True
    cluster._show("n0")
    cluster.tick()
    assert list(cluster.saved.turns) == ["n1"]


def test_after_the_set_number_of_failures_no_further_node_is_started():
    cluster = Cluster(
        20, POLICY._replace(max_out=3, max_failures=3), Faults(never_returns=1), use=0
    )
    cluster.time = 11 * DAY
    cluster.live(0.2)
    cluster.policy = cluster.policy._replace(max_out=20)
    cluster.live(0.2)
    assert [turn.phase for turn in cluster.saved.turns.values()] == [FAILED] * 3
    assert sum(node.boots for node in cluster.nodes.values()) == 3


def test_a_tick_that_is_killed_at_any_point_loses_no_node_and_reboots_none_twice():
    for seed in range(20):
        cluster = Cluster(
            5,
            POLICY._replace(max_out=2, return_within=DAY),
            Faults(tick_is_killed=0.3),
            seed,
            use=0,
        )
        cluster.time = 11 * DAY
        cluster.live(3)
        assert [(node.boots, node.offline) for node in cluster.nodes.values()] == [(1, False)] * 5
        assert cluster.most_out <= 2


def test_with_no_command_nothing_happens():
    cluster = Cluster(5, POLICY._replace(command=""))
    cluster.live(30, step=6 * HOUR)
    assert (cluster.most_out, cluster.saved.turns) == (0, {})


def requested(count, **policy):
    cluster = Cluster(count, POLICY._replace(max_uptime=0, **policy), use=0)
    cluster.saved.turns = {name: Turn("requested", WAITING, 0.0) for name in cluster.nodes}
    return cluster


def phases(cluster):
    return {name: turn.phase for name, turn in cluster.saved.turns.items()}


def admin_drains_during(cluster, call, name, note):
    plain = getattr(cluster, call)

    def slow(*arguments):
        node = cluster.nodes[name]
        if name in cluster._state.turns and not node.offline:
            node.offline, node.by_admin, node.note = True, True, note
            cluster._show(name)
        return plain(*arguments)

    setattr(cluster, call, slow)


@pytest.mark.parametrize("note", ["", ADMINS_NOTE])
def test_a_drain_just_before_ours_is_not_taken_for_ours(note):
    cluster = requested(2)
    admin_drains_during(cluster, "vitals", "n0", note)
    cluster.live(1)
    assert phases(cluster) == {"n0": WAITING}
    assert [(node.boots, node.note) for node in cluster.nodes.values()] == [(0, note), (1, "")]


def test_a_note_written_during_another_node_s_clean_up_stays():
    cluster = requested(2, max_out=2, cleanup="slow")
    cluster.saved.turns["n0"] = Turn("requested", DRAINING, 0.0, ["node"], True, cluster.note)
    cluster.saved.turns["n1"].phase = DRAINING
    cluster.nodes["n0"].offline, cluster.nodes["n0"].note = True, cluster.note
    cluster._show("n0")
    plain, node = cluster.run, cluster.nodes["n1"]

    def slow(names, command):
        node.offline, node.by_admin, node.note = True, True, ADMINS_NOTE
        cluster._show("n1")
        return plain(names, command)

    cluster.run = slow
    cluster.live(1)
    assert (node.boots, node.note, cluster.nodes["n0"].boots) == (0, ADMINS_NOTE, 1)


@pytest.mark.parametrize("fault", ["dies", "is deleted"])
def test_a_node_that_is_lost_while_draining_fails(fault):
    cluster = requested(1)
    node = cluster.nodes["n0"]
    node.busy = True
    cluster._show("n0")
    cluster.tick()
    assert phases(cluster) == {"n0": DRAINING}
    if fault == "dies":
        node.booted = float("inf")
    else:
        cluster.node_states = dict
    cluster.live(0.1)
    assert phases(cluster) == {"n0": FAILED}


@pytest.mark.parametrize("by_request", [False, True])
def test_dead_nodes_do_not_keep_the_others_from_their_turn(by_request):
    cluster = requested(30) if by_request else Cluster(30, POLICY, use=0)
    cluster.live(0 if by_request else 1)
    *dead, last = cluster.nodes.values()
    for node in dead:
        node.booted = float("inf")
    cluster.live(11)
    assert last.boots == 1


def test_a_halt_does_not_fail_a_node_that_was_never_told_to_reboot():
    cluster = requested(2, max_out=2, cleanup="clean")
    cluster.nodes["n0"].healthy_at = float("inf")
    cluster.live(0.2)
    assert phases(cluster) == {"n0": FAILED, "n1": DRAINING}
