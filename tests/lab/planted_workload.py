"""Jobs whose waste is known, and the report that `collect` must lead to, on any scheduler."""

import os
import time

import pytest

from tests.lab.cluster import bystander
from tests.support import until

BURNT_SECONDS = 1.5
HELD_BYTES = 64 << 20
# It idles through its job's end, burns when it is told to, and idles again.
BURNER = f"""#!/usr/bin/python3 -IS
import os, sys, time
if os.fork():
    os._exit(0)
os.setsid()
for descriptor in (0, 1, 2):
    os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
held = b"x" * {HELD_BYTES}
def announce(name):
    with open(f"{{sys.argv[1]}}/{{name}}", "w") as file:
        print(os.getpid(), file=file)
announce("ready")
open(f"{{sys.argv[1]}}/burn").read()
enough = time.process_time() + {BURNT_SECONDS}
while time.process_time() < enough:
    pass
announce("burnt")
time.sleep(300)
"""


def check(lab, *, submit, delete, on_node2):
    """`submit(space, script, nodes)` starts a job; `on_node2(script)` is a command for one."""
    since = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(_next_second()))
    with bystander(lab, "ana@node1"), bystander(lab, "ana@node2"):
        _run_enforced_jobs(lab, submit, delete, on_node2)
        least_lifetime, most_lifetime = _run_observed_job(lab, submit)
    lab.run("node1", "jobreaper sweep")
    of_spools = [lab.json(node, f"jobreaper report --since {since}") for node in ("node1", "node2")]
    lab.run("login", "jobreaper collect -w node[1-2]")
    for node in ("node1", "node2"):
        lab.run(node, "rm -r /var/spool/jobreaper/*")

    def report(by):
        return lab.json("login", f"jobreaper report --since {since} --by {by}")

    def rows(by, *fields):
        return {row[by]: tuple(row[field] for field in fields) for row in report(by)["rows"]}

    found = report("user")
    total = found["total"]
    counts = {"jobs": 4, "jobs_that_left": 2, "processes": 4, "reaped": 3, "observed": 1}
    counts.update(spared=0, stuck=0, mounts=0, files=0, devices=0, unmeasured=0)
    assert {field: total[field] for field in counts} == counts
    assert total["cpu_hours"] * 3600 == pytest.approx(BURNT_SECONDS, abs=0.1)
    byte_seconds = total["gb_hours"] * 3600 * (1 << 30)
    assert HELD_BYTES * least_lifetime < byte_seconds < 1.5 * HELD_BYTES * most_lifetime
    assert found["rows"] == [{"user": "ana", **total}]
    assert (found["source"], found["nodes"], found["not_heard_from"]) == ("archive", 2, [])
    assert rows("node", "jobs", "reaped", "observed") == {"node1": (3, 1, 0), "node2": (1, 2, 1)}
    assert rows("program", "jobs_that_left", "processes") == {"burner": (1, 1), "helper": (1, 3)}
    causes = rows("cause", "jobs", "processes")
    assert causes == {"exit": (3, 4), "deleted": (1, 0)}
    assert rows("group", "jobs", "processes") == {"ana": (4, 4)}
    for field in ("jobs", "processes", "cpu_hours", "gb_hours"):
        assert sum(each["total"][field] or 0 for each in of_spools) == pytest.approx(total[field])


def _next_second():
    """Jobs that the fixtures have run are no part of the workload."""
    second = int(time.time()) + 1
    until(lambda: time.time() > second)
    return second


def _run_enforced_jobs(lab, submit, delete, on_node2):
    """A clean one, a deleted one, and one that leaves a helper on node1 and two on node2."""
    space = lab.workspace()
    helper = f"listener {space}/%s --detach --name helper --save 0"
    far = space.script("far", f"PATH=$PATH:/usr/local/bin\n{helper % 'b'}\n{helper % 'c'}")
    leaky = submit(space, f"{helper % 'a'}\n{on_node2(far)}", ("node1", "node2"))
    clean = submit(space, "true", ("node1",))
    deleted = submit(space, f"touch {space}/runs; exec sleep 300", ("node1",))
    space.reach("runs")
    delete(deleted)
    for job in (leaky, clean, deleted):
        lab.closed_record("node1", job)
    lab.closed_record("node2", leaky)
    assert [space.listener(name).alive for name in "abc"] == [False] * 3


def _run_observed_job(lab, submit):
    """Gives bounds on the time from its end to the sweep that measured its stray."""
    space = lab.workspace()
    os.mkfifo(space.outside("burn"))
    space.outside("burn").chmod(0o666)
    script = f"{space.script('burner', BURNER)} {space}\n"
    script += f"until [ -s {space}/ready ]; do sleep 0.1; done"
    with lab.policy("node2", "mode: observe"):
        submitted = time.monotonic()
        job = submit(space, script, ("node2",))
        lab.closed_record("node2", job)
        ended = time.monotonic()
        space.outside("burn").write_text("\n")
        space.reach("burnt")
        least = time.monotonic() - ended
        lab.call("node2", "jobreaper sweep")
        most = time.monotonic() - submitted
        pid = space.outside("ready").read_text().strip()
        assert lab.state_of("node2", pid) == "S"
        lab.run("node2", f"kill -KILL {pid}")
    return least, most
