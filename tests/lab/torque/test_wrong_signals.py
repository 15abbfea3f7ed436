"""Under a real MOM, what the stand-in cannot show: jobs that run side by side."""

import pytest

from tests.lab.torque.batch import MOM_PRIV
from tests.lab.wrong_signals import (
    AS_ROOT,
    REAPED,
    Daemon,
    await_end,
    cgroup_of,
    end_all,
    is_running,
    let_ana_become_root,
    listeners_of,
    stray,
    touched,
    work,
)


@pytest.fixture(scope="module", autouse=True)
def queues(lab, batch):
    """The queue `batch` is enforced, and `stock` is not wired."""
    create = "create queue stock queue_type = execution, started = true, enabled = true"
    lab.run("node1", "qmgr", f"{create}\n")
    lab.run("node1", "jobreaper uninstall torque --queue stock")
    let_ana_become_root(lab, "node1")


@pytest.fixture
def space(lab):
    workspace = lab.workspace()
    yield workspace
    end_all(lab, "node1", workspace)


def qsub(space, name, script, queue="batch"):
    return f"qsub -l nodes=node1 -q {queue} -j oe -o {space} {space.script(f'job-{name}', script)}"


def test_a_driver_that_keeps_its_childs_id_in_pbs_jobid(lab, batch, space):
    script = f"""
        PATH={lab.run("node1", "echo $PATH")}
        PBS_JOBID=$({qsub(space, "child", f"{stray(space)}; {space.pause()}")})
        echo $PBS_JOBID >{space}/id
        {space.pause("submitted")}
        {work(space, "driver")}
    """
    lab.run("ana@login", qsub(space, "driver", script, "stock"))
    space.reach("go")
    space.proceed("submitted")
    drivers = listeners_of(space, "driver")
    space.proceed()
    batch.finish(space.outside("id").read_text().strip())
    lab.call("node1", "jobreaper sweep")
    assert touched(drivers) == {}
    assert space.listener("stray").heard == REAPED


def test_her_job_restarts_the_mom(lab, batch, space, request):
    mom = Daemon(lab, "node1", "pbs_mom", f"{MOM_PRIV}/mom.lock")
    request.addfinalizer(mom.restart)
    script = f"{stray(space)}; {AS_ROOT['sudo']} {mom.restart_script(space)}; {space.pause()}"
    first = lab.run("ana@login", qsub(space, "first", script))
    space.reach("go")
    restarted, left = mom.pid, space.listener("stray")
    lab.run("ben@login", qsub(space, "ben", work(space, "ben")))
    lab.run("ana@login", qsub(space, "wired", work(space, "wired")))
    lab.run("ana@login", qsub(space, "unwired", work(space, "unwired"), "stock"))
    later = listeners_of(space, "ben", "wired", "unwired")
    firsts_cgroup, bens_cgroup = (cgroup_of(lab, "node1", each) for each in (left, later[0]))
    space.proceed()
    lab.closed_record("node1", first)
    lab.call("node1", "jobreaper sweep")
    assert (is_running(lab, "node1", restarted), touched(later)) == (True, {})
    assert left.heard == REAPED
    assert not f"{bens_cgroup}/".startswith(f"{firsts_cgroup}/")

    lab.run("node1", f"kill {later[0].pid}")
    assert await_end(later[1]) == REAPED
    assert (is_running(lab, "node1", restarted), touched(later[2:])) == (True, {})
