"""What the tables of ends share: each scheduler's is in its `test_ends.py`."""

import json
from contextlib import contextmanager
from pathlib import Path

from tests.conftest import require
from tests.support import until

# Three of these pass 150 MB together, and none does alone.
HOGS = "for n in 1 2 3; do python3 -c \"import time; x = bytearray(b'x') * (60 << 20); time.sleep(999)\" & done; wait"  # noqa: E501

# One interpreter for all, as its start costs more than an answer.
_ASK = """
import contextlib, io, json, sys
from jobreaper.cli.main import main

def ask(*words):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main([*words, "--json"])
    return json.loads(output.getvalue())

print(json.dumps([ask("list", "--all"), [ask("why", job) for job in sys.argv[1:]]]))
"""


@contextmanager
def little_memory(lab, node):
    """Gives a command that a job runs to be killed for want of memory."""
    has_controller = ":memory:" in Path("/proc/self/cgroup").read_text()
    require(has_controller, "this needs the v1 memory controller")
    folder = f"/tmp/memory/{lab.folder.parent.name}-{node}"
    mount = "mkdir -p /tmp/memory && mount -t cgroup -o memory m /tmp/memory"
    lab.run(node, f"{mount} && mkdir {folder}")
    try:
        limit = "echo 40M >memory.limit_in_bytes && echo 0 >memory.swappiness"
        lab.run(node, f"cd {folder} && {limit} && chmod a+w cgroup.procs")
        hog = "bytearray(b'x') * (200 << 20)"
        yield f'echo $$ >{folder}/cgroup.procs && exec python3 -c "{hog}"'
    finally:
        until(lambda: lab.call(node, f"rmdir {folder}").returncode == 0)
        lab.run(node, "umount /tmp/memory")


def await_records(lab, jobs):
    """Until each job's record on node1 is closed."""

    def ended():
        listed = lab.json("node1", "jobreaper list --all")
        return {each["job"] for each in listed if each["state"] == "ended"}

    try:
        until(lambda: ended() >= set(jobs.values()), 120)
    except AssertionError:
        over = ended()
        raise AssertionError([end for end, job in jobs.items() if job not in over]) from None


def answers(lab, jobs):
    """What `why` says of each, by the same key, having checked that `list` agrees."""
    quoted = " ".join(f"'{job}'" for job in jobs.values())
    listed, whys = json.loads(lab.run("node1", f"python -I - {quoted}", _ASK))
    in_list = {(each["job"], each["attempt"]): each["cause"] for each in listed}
    assert [in_list[why["job"], why["attempt"]] for why in whys] == [why["cause"] for why in whys]
    return dict(zip(jobs, whys))


def check(found, table, column):
    """A row of `table` is the true cause, then for each column whether `why` can tell it."""
    expected = {
        end: truth if told[column] == "y" else "unknown" for end, (truth, told) in table.items()
    }
    sentences = {end: why["sentence"] for end, why in found.items()}
    assert {end: why["cause"] for end, why in found.items()} == expected, json.dumps(
        sentences, indent=1
    )
    assert [end for end, why in found.items() if table[end][0] in ruled_out(why)] == []


def ruled_out(why):
    return {cause for line in why["ruled_out"] for cause in line.partition(":")[0].split(", ")}
