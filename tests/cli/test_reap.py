"""The options and the output of `reap --rogue`. No node is asked."""

import json

import pytest

from jobreaper.cluster.calls import Answers

NONE = {"stuck": 0, "spared": 0, "observed": 0, "ended": 0}
CLEAN = {"fates": NONE, "leftovers": [], "doubts": []}


@pytest.fixture(autouse=True)
def ask(mocker):
    return mocker.patch("jobreaper.cluster.calls.ask")


def reply(fate, omitted=0):
    leftover = {"job": "7", "owner": "ana", "owner_uid": 1001, "pid": 12, "uid": 1001}
    leftover.update(command="x\x1b[2J", cpu_seconds=0, rss_bytes=0, evidence=["tag"], state="D")
    leftover.update(fate=fate, reason="", signal="KILL", seconds=0)
    return {**CLEAN, "fates": {**NONE, fate: 1 + omitted}, "leftovers": [leftover]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give a JOB, or --rogue"),
        ("7 --rogue", "not both"),
        ("--rogue --pid 12", "--pid needs a JOB"),
        ("--rogue --force", "--force needs a JOB"),
        ("7 -u ana", "--user goes only with --rogue"),
        ("7 --tracked", "--tracked goes only with --rogue"),
    ],
)
def test_a_wrong_call_does_nothing(call, ask, arguments, message):
    status, _, errors = call("reap", *arguments.split())
    assert (status, message in errors, ask.called) == (2, True, False)


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (CLEAN, 0),
        (reply("ended"), 0),
        (reply("spared"), 0),
        (reply("observed"), 1),
        (reply("stuck"), 1),
        ({**CLEAN, "doubts": ["squeue got no answer"]}, 1),
    ],
)
def test_the_exit_status_is_1_if_something_is_left(call, ask, answer, status):
    ask.return_value = Answers({"node1": answer}, {})
    assert call("reap", "--rogue")[0] == status
    found, output, _ = call("reap", "--rogue", "--json")
    assert (found, json.loads(output)) == (status, [{"node": "node1", **answer}])


def test_a_node_in_doubt_is_not_called_clean(call, ask):
    replies = {"n1": reply("ended", 2), "n2": CLEAN, "n3": CLEAN, "n4": {**CLEAN, "doubts": ["?"]}}
    ask.return_value = Answers(replies, {"n5": "No route to host"})
    status, output, errors = call("reap", "--rogue", "-w", "n[1-5]")
    heading, _, row, *rest = output.splitlines()
    assert (status, heading, rest) == (1, "n1: 3 reaped", ["and 2 more", "", "n[2-3]: no rogues"])
    assert row.split()[:3] == ["7", "ana", "12"] and "\x1b" not in row
    assert errors == "jobreaper: n4: ?\njobreaper: n5: No route to host\n"
