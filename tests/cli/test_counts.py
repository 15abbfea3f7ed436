"""`list --count` over several nodes, and several spools."""

import json

import pytest

from jobreaper.cluster import calls
from jobreaper.spool import reading
from tests.spool import sample
from tests.spool.test_rows import DAEMON, END, OLD, START


def on_node(job, node, *, leaks):
    events = [{**START, "first_node": node == "n1"}, *[DAEMON] * leaks]
    events.append({**END, "how": "exited", "exit_status": 0})
    return OLD._replace(
        job={**OLD.job, "id": job, "label": job, "node": node}, events=events
    )._replace(path=f"/{job}")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--leftovers", "--count", "user,node"], {("ana", "n2", 2), ("ana", "n1", 1)}),
        (["--leftovers", "--count", "user"], {("ana", 2)}),
        (["--leftovers", "--count", "cause"], {("exit", 2)}),
        (["--leftovers", "--cause", "exit", "--count", "node"], {("n1", 1), ("n2", 2)}),
        (["--leftovers", "--cause", "oom", "--count", "node"], set()),
        (["--leftovers", "--node", "n2", "--count", "cause"], {("exit", 2)}),
        (["--count", "user,node"], {("ana", "n1", 3)}),
    ],
)
def test_a_job_counts_once_on_whichever_node_it_leaked(call, mocker, options, expected):
    """Case D1."""
    leaking = {"1": ["n2"], "2": ["n1", "n2"], "3": []}
    records = [on_node(j, n, leaks=n in on) for j, on in leaking.items() for n in ("n1", "n2")]

    def reply(node, request):
        found = reading.matching((each for each in records if each.job["node"] == node), request)
        return {"records": list(map(reading.summary, found)), "complaints": []}

    def ask(requests, *rest):
        return {node: reply(node, request) for node, request in requests.items()}, {}

    mocker.patch.object(calls, "ask", ask)
    _, output, _ = call("list", "-w", "n[1-2]", "--json", *options)
    assert {tuple(row.values()) for row in json.loads(output)} == expected


def test_every_spool_that_is_named_is_read_once(call, tmp_path):
    """Case D4."""
    for number in "12":
        sample.write(tmp_path / number, number)
    spools = [word for name in ("1", "2", "2/../1") for word in ("--spool", tmp_path / name)]
    assert [job["job"] for job in json.loads(call("list", "--json", *spools)[1])] == ["2", "1"]
    assert [call(verb, job, *spools)[0] for verb in ("show", "why") for job in "12"] == [0] * 4
    status, _, errors = call("list", "--spool", tmp_path / "no", *spools)
    assert (status, "no such folder" in errors) == (2, True)
