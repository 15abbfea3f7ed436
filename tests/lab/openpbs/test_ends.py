"""Why a job ended, with a record and without; and ends at which our hooks fail."""

from contextlib import ExitStack

import pytest

from tests.lab import planted_workload
from tests.lab.broken_python import FAULTS, broken_python
from tests.lab.openpbs.batch import MOM_PRIV, NODES
from tests.support import until

WARNED = ["TERM", "saved"]


def test_the_reports_totals_equal_those_of_a_planted_workload(lab, batch, space):
    planted_workload.check(
        lab,
        submit=lambda space, script, nodes: batch.submit(space, script, nodes=nodes),
        delete=batch.delete,
        on_node2=lambda script: batch.on_sister(space, script),
    )


def test_why_agrees_with_a_record_the_servers_history_and_its_accounting(lab, batch, space):
    hog = "python3 -c 'import time; held = b\"x\" * (99 << 20); time.sleep(99)'"
    jobs = {
        "exit": batch.submit(space, "exit 3"),
        "deleted": batch.submit(space, f"trap 'exit 0' TERM; {space.pause()}"),
        "time-limit": batch.submit(space, "sleep 99", "-l walltime=2"),
        "memory-limit": batch.submit(space, hog, nodes=["node1:mem=60mb"]),
    }
    space.reach("go")
    until(lambda: batch.status(jobs["deleted"])["substate"] == 42)
    lab.run("ana@login", f"qdel {jobs['deleted']}")
    for job in jobs.values():
        batch.finish(job)

    def assert_told(where):
        told = {cause: lab.why(where, job) for cause, job in jobs.items()}
        assert [each["cause"] for each in told.values()] == list(jobs)
        assert (told["exit"]["exit_status"], told["deleted"]["cancelled_by"]) == (3, "ana")

    assert_told("node1")
    assert_told("ana@login")
    lab.run("node1", "rm -r /var/spool/jobreaper/* /home/ana/.jobreaper")
    assert_told("ana@login")
    with lab.changed("node1", *(f"qmgr -c 'set server job_history_enable={b}'" for b in "01")):
        assert_told("node1")


@pytest.mark.parametrize("fault", ["crash", "hang", "no library", *FAULTS])
def test_our_own_fault_fails_no_job_and_a_sweep_makes_up_for_it(lab, batch, space, fault):
    def faulty(node):
        if fault in FAULTS:
            return broken_python(lab, node, fault)
        if fault == "no library":
            return lab.changed(node, f"mount -t tmpfs x {lab.library}", f"umount -l {lab.library}")
        deed = "signal.pause()" if fault == "hang" else "signal.raise_signal(signal.SIGSEGV)"
        return lab.sabotaged(node, "schedulers/openpbs/hook.py", deed)

    script = f"listener {space}/stray --detach --save 0; {space.pause()}; exit 4"
    running = batch.submit(space, script)
    space.reach("go")
    with ExitStack() as stack:
        for node in NODES:
            stack.enter_context(faulty(node))
        space.proceed()
        job = batch.submit(space, f"{batch.on_sister(space, 'true')} && exit 5", nodes=NODES)
        assert (batch.finish(running), batch.finish(job)) == (4, 5)
    assert space.listener("stray").heard == []
    until(lambda: lab.call("node1", "jobreaper sweep") and not space.listener("stray").alive)
    assert space.listener("stray").heard == WARNED


@pytest.mark.parametrize("deed", ["raise MemoryError", "__import__('signal').pause()"])
def test_a_starter_whose_library_fails_still_starts_the_job(lab, batch, space, deed):
    with lab.sabotaged("node1", "schedulers/openpbs/starter.py", deed):
        job = batch.submit(space, f"listener {space}/stray --detach --save 0; exit 4")
        assert (batch.finish(job), space.listener("stray").heard) == (4, WARNED)


def test_a_job_whose_libraries_would_break_our_python_is_still_warned(lab, batch, space):
    space.outside("libexpat.so.1").write_text("broken")
    script = (
        f"echo $LD_LIBRARY_PATH >{space}/path; env -i $(which listener) {space}/left --save 0 &"
    )
    job = batch.submit(space, f"{script} {space.pause()}", f"-v LD_LIBRARY_PATH={space}")
    space.listener("left").ready()
    space.proceed()
    assert (batch.finish(job), space.listener("left").heard) == (0, WARNED)
    assert space.outside("path").read_text() == f"{space}\n"


def test_a_job_outlasts_a_restart_of_the_mom(lab, batch, space):
    job = batch.submit(space, f"listener {space}/stray --detach --save 0; {space.pause()}; exit 3")
    space.reach("go")
    until(lambda: batch.status(job)["substate"] == 42)
    mom = lab.run("node1", f"cat {MOM_PRIV}/mom.lock")
    lab.run("node1", f"kill -INT {mom}")
    until(lambda: lab.state_of("node1", mom) == "")
    lab.run("node1", "pbs_mom -p </dev/null >/dev/null 2>&1; jobreaper sweep")
    until(lambda: lab.run("node1", "pbsnodes -l") == "")
    assert space.listener("stray").heard == []
    space.proceed()
    batch.finish(job)
    assert space.listener("stray").heard == WARNED
    assert lab.why("node1", job)["cause"] == "unknown"


def test_a_forced_deletion_is_reaped_and_is_no_clean_exit(lab, batch, space):
    stray = f"listener {space}/{{}} --detach --save 0".format
    script = f"{stray('first')}; {batch.on_sister(space, stray('sister'))}; {space.pause()}"
    job = batch.submit(space, script, nodes=NODES)
    space.reach("go")
    until(lambda: batch.status(job)["substate"] == 42)
    lab.run("node1", f"qdel -W force {job}")
    for node, name in zip(NODES, ("first", "sister")):
        lab.closed_record(node, job)
        assert space.listener(name).heard == WARNED
    assert lab.why("node1", job)["cause"] == "deleted"
