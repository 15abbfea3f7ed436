"""sshd shuts out an address whose logins it keeps refusing, so root's calls are paced."""

import pytest

from jobreaper.cluster import calls
from jobreaper.state import refused_logins
from tests.simulated import commands
from tests.simulated.jobs import sge_job

NODES = ("node1", "node2", "node3")


@pytest.fixture
def refusals(node, monkeypatch):
    """ssh's last line, by node."""

    def ask(requests, connect, work, settings=None, limit=0):
        answers = node.other_nodes.ask(requests, connect, work)
        for name in reasons.keys() & requests.keys():
            del answers.replies[name]
            answers.unreached[name] = reasons[name]
        return answers

    reasons = {}
    monkeypatch.setattr(calls, "ask_over_ssh", ask)
    return reasons


def end_jobs(node, *labels):
    jobs = [sge_job(node, label, nodes=NODES) for label in labels]
    for job in jobs:
        job.end()
    return jobs


@pytest.mark.parametrize(
    ("reason", "tries"),
    [
        ("root@node2: Permission denied (publickey).", 1),
        ("Host key verification failed.", 1),
        ("Connection closed by 10.0.0.2 port 22", 1),
        ("ssh: connect to host node2 port 22: No route to host", 3),
        ("bash: /opt/jobreaper/bin/python: Permission denied", 3),
    ],
)
def test_only_a_node_that_refused_the_login_is_left_alone(node, refusals, reason, tries):
    refusals["node2"] = reason
    jobs = end_jobs(node, "7", "8", "9")
    called = node.other_nodes.called()
    assert (called.count("node2"), called.count("node3")) == (tries, 3)
    assert [job.summary["unreached"] for job in jobs] == [["node2"]] * 3


def test_sweep_finishes_the_jobs_once_root_is_let_in(node, refusals):
    refusals["node2"] = "root@node2: Permission denied (publickey)."
    jobs = end_jobs(node, "7", "8")
    refusals.clear()
    node.clock.advance(refused_logins.PAUSE)
    commands.sweep(node)
    assert [job.summary["unreached"] for job in jobs] == [[], []]


def test_after_the_pause_only_one_caller_tries(node):
    refused_logins.note("node2")
    node.clock.advance(refused_logins.PAUSE + 1)
    assert [refused_logins.take_turn("node2") for _ in range(3)] == [True, False, False]
