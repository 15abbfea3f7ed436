"""What a job starts over ssh ends with it, by a sweep on the node that it called."""

import pytest

from tests.lab.cluster import bystander
from tests.lab.htcondor.pool import ReplayedPool
from tests.support import until

pytestmark = pytest.mark.usefixtures("logins")


def sweep(lab, node):
    return lab.call(node, "jobreaper sweep").stdout


def over_ssh(space, node, name="left"):
    return f"ssh {node} listener {space}/{name} --detach --save 0"


@pytest.mark.parametrize(
    ("node", "universe", "end"),
    [("node2", "vanilla", "removed"), ("node1", "vanilla", "exit"), ("node2", "local", "exit")],
)
def test_no_stray_survives(lab, pool, space, node, universe, end):
    """Her other job has the same id, from another schedd."""
    if isinstance(pool, ReplayedPool) and end == "exit":
        pytest.skip("the first shows all that stand-ins can")
    pool.align_schedds()
    other = pool.start(f"{over_ssh(space, node, 'other')}; {space.pause('twin')}", schedd="login")
    script = f"ssh {node} strays leave {space}/strays; {space.pause()}"
    job = pool.start(script, universe=universe)
    space.reach("twin")
    space.reach("go")
    with bystander(lab, "ana@node1", f"ssh {node}"):
        sweep(lab, node)
        assert space.strays() == "14 of 14"
        assert lab.call(node, "jobreaper ps --rogue --json").stdout.count(job.label) == 0
        if end == "removed":
            pool.remove(job)
        else:
            space.proceed()
            pool.wait(job)
        pool.await_history(job)
        assert space.strays() == "14 of 14"
        said = sweep(lab, node)
        assert space.strays() == "0 of 14", said
    assert (space.listener("other").alive, space.listener("other").heard) == (True, [])
    assert lab.records(node, job.label)[-1]["state"] == "ended"
    space.proceed("twin")
    pool.wait(other)
    until(lambda: sweep(lab, node) is None or not space.listener("other").alive)


def test_only_the_schedds_word_ends_a_login_and_only_from_the_jobs_node(lab, pool, space):
    job = pool.run(f"{over_ssh(space, 'node2')}; echo $JOBREAPER_CONDOR_JOB >{space}/mark")
    pool.await_history(job)
    copied = f"JOBREAPER_CONDOR_JOB=$(cat {space}/mark) ssh node2"
    with bystander(lab, "ana@login", copied):
        query = lab.run("node2", "command -v condor_status")
        with lab.changed("node2", f"mount --bind /bin/false {query}", f"umount {query}"):
            assert "could not be asked" in sweep(lab, "node2")
        assert (space.listener("left").alive, space.listener("left").heard) == (True, [])
        sweep(lab, "node2")
    assert space.listener("left").heard == ["TERM", "saved"]
