"""The decisions, on a simulated cluster that asserts the rules at every call."""

from jobreaper.policy import Reboot
from jobreaper.reboots.state import FAILED
from tests.reboots.simulation import DAY, HOUR, Cluster, Faults

POLICY = Reboot("reboot", health_check="check", max_uptime=10 * DAY, healthy_within=HOUR)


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
