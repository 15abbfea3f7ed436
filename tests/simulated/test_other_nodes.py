"""The first node's calls to the job's other nodes."""

from tests.simulated import commands
from tests.simulated.clock import DAY
from tests.simulated.jobs import sge_job
from tests.simulated.processes import IGNORES_TERM

NODES = ("node1", "node2", "node3")


def test_each_other_node_is_called_and_its_reply_recorded(node):
    node.other_nodes.leftovers["node2"] = 2
    job = sge_job(node, nodes=NODES)
    job.end()
    assert node.other_nodes.called() == ["node2", "node3"]
    reached = job.events("nodes")[0]["reached"]
    assert [(each["node"], each["fates"]["ended"]) for each in reached] == [
        ("node2", 2),
        ("node3", 0),
    ]
    assert commands.logged(node) == ["other_nodes_reaped"] and job.watch is None


def test_they_share_this_nodes_grace_and_are_called_again_if_the_job_lived_on(node):
    job = sge_job(node, nodes=NODES[:2])
    stray = job.leave(saves_for=IGNORES_TERM)
    job.end()
    first, second = (call["uptime"] for call in node.other_nodes.calls)
    assert first == stray.first_got["TERM"] and second >= stray.ended_at


def test_nodes_that_heard_of_the_deletion_are_not_called_at_the_end(node):
    job = sge_job(node, nodes=NODES[:2])
    job.terminate()
    job.end()
    assert node.other_nodes.called() == ["node2"]


def test_they_are_told_to_observe_if_the_job_is_observed(node):
    node.set_policy(mode="observe")
    sge_job(node, nodes=NODES[:2]).end()
    assert [call["observe"] for call in node.other_nodes.calls] == [True]


def test_the_policy_can_leave_them_alone(node):
    node.set_policy(other_nodes=False)
    job = sge_job(node, nodes=NODES)
    job.end()
    assert node.other_nodes.calls == [] and job.events("nodes") == []


def test_sweep_calls_a_node_that_was_not_reached_until_it_answers(node):
    node.other_nodes.down.add("node3")
    job = sge_job(node, nodes=NODES)
    job.end()
    assert job.summary["unreached"] == ["node3"]
    assert commands.logged(node) == ["nodes_not_reached"]
    assert commands.sweep(node) == ["7: node3 still not reached!"]
    node.other_nodes.down.clear()
    assert commands.sweep(node) == ["7: its other nodes reached"]
    assert node.other_nodes.called() == ["node2", *["node3"] * 3]
    assert job.summary["unreached"] == [] and job.watch is None


def test_a_node_that_is_away_for_a_day_is_given_up_on(node):
    node.other_nodes.down.add("node2")
    job = sge_job(node, nodes=NODES[:2])
    job.end()
    node.clock.advance(DAY + 1)
    commands.sweep(node)
    assert job.watch is None and job.summary["unreached"] == ["node2"]


def test_sweep_tells_the_other_nodes_of_a_lost_job(node):
    job = sge_job(node, nodes=NODES)
    job.vanish()
    commands.sweep(node, dry_run=True)
    assert node.other_nodes.calls == []
    assert commands.sweep(node)[-1] == "7: its other nodes reached"
    assert node.other_nodes.called() == ["node2", "node3"]


def test_sweep_does_not_tell_them_of_an_observed_one(node):
    node.set_policy(mode="observe")
    sge_job(node, nodes=NODES).vanish()
    assert commands.sweep(node) == ["7: its end hook never came"]
    assert node.other_nodes.calls == []
