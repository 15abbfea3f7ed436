"""`install slurm`, and that no fault of ours drains a node. Cases 17 and 18."""

import pytest

from tests.lab.broken_python import FAULTS, broken_python
from tests.lab.cluster import bystander
from tests.lab.slurm.partition import CONF, Partition
from tests.support import until

LEAVE = "listener {}/log --detach"


@pytest.fixture
def slurm(lab):
    before = lab.run("login", f"cat {CONF}")
    with bystander(lab, "ana@node1"):
        yield Partition(lab)
    lab.run("login", "jobreaper uninstall slurm -w node[1-2]")
    assert lab.run("login", f"cat {CONF}") == before


def survives(slurm, space, options="-w node1", script=""):
    assert slurm.finish(slurm.submit(space, script + LEAVE.format(space), options)) == "COMPLETED"
    return space.listener("log").alive


def test_one_node_of_a_shared_config(lab, slurm, space):
    assert "would write" in lab.run("node1", "jobreaper install slurm --dry-run")
    assert survives(slurm, space)
    lab.run("node1", "jobreaper install slurm")
    assert lab.run("node1", "jobreaper install slurm") == "Nothing to change."
    lab.run("login", "scontrol reconfigure")
    assert not survives(slurm, lab.workspace())
    assert survives(slurm, lab.workspace(), "-w node2")
    lab.run("node2", "jobreaper install slurm")
    lab.run("node1", "jobreaper uninstall slurm")
    assert survives(slurm, lab.workspace())
    assert not survives(slurm, lab.workspace(), "-w node2")


def test_the_sites_hooks_run_on_and_come_back(lab, slurm, space):
    for name in ("p1", "p2", "epilog"):
        space.script(name, f"echo {name} >>{space}/calls")
    space.script("task", 'echo "export SITE=$PPID"')
    extra = f"prolog = {space}/p?\n  TaskProlog={space}/task # ours\r\nEPILOG={space}/epilog\n"
    lab.write("login", "/etc/slurm/extra.conf", extra)
    with slurm.configure("Include extra.conf"):
        before = lab.run("login", "od -c /etc/slurm/extra.conf")
        slurm.wire()
        assert not survives(slurm, space, script='[ "$SITE" = $$ ] && ')
        assert space.outside("calls").read_text().split() == ["p2", "p1", "epilog"]
        lab.run("login", "jobreaper uninstall slurm -w node[1-2]")
        assert lab.run("login", "od -c /etc/slurm/extra.conf") == before


def test_a_daemon_of_the_sites_prolog_is_spared(lab, slurm, space):
    as_owner = "/usr/bin/setpriv --reuid ana --regid ana --clear-groups /usr/local/bin/"
    with slurm.configure(f"Prolog={space.script('prolog', as_owner + LEAVE.format(space))}"):
        slurm.wire()
        slurm.finish(slurm.submit(space, "true"))
        assert (space.listener("log").alive, space.listener("log").heard) == (True, [])
        lab.run("login", "jobreaper uninstall slurm -w node[1-2]")


def test_uninstall_holds_for_a_running_job_and_keeps_the_files_owner(lab, slurm, space):
    with lab.changed("login", f"chown ben {CONF}", f"chown root {CONF}"):
        slurm.wire()
        job = slurm.start(space, LEAVE.format(space))
        lab.run("login", "jobreaper uninstall slurm -w node[1-2]")
        assert lab.run("login", f"stat -c %U {CONF}") == "ben"
    space.proceed()
    slurm.finish(job)
    assert "1 observed" in lab.call("node1", "jobreaper sweep").stdout
    assert space.listener("log").heard == []


def test_a_sites_failing_prolog_still_drains(lab, slurm, space):
    with slurm.configure("Prolog=/bin/false"):
        slurm.wire()
        job = slurm.submit(space, "true")
        until(lambda: "Prolog error" in lab.run("login", "sinfo -hR"))
        slurm.cancel(job)
        lab.run("login", "scontrol update NodeName=node1 State=RESUME")
        lab.run("login", "jobreaper uninstall slurm -w node[1-2]")


@pytest.mark.parametrize("option", ["--observe", "--queue other"])
def test_what_is_not_enforced_is_left(lab, slurm, space, option):
    slurm.wire(option)
    job = slurm.submit(space, LEAVE.format(space))
    slurm.finish(job)
    assert space.listener("log").heard == []
    observed = [each["fates"]["observed"] for each in lab.records("node1", job)]
    assert observed == ([1] if option == "--observe" else [])


@pytest.mark.parametrize(
    "fault", ["policy", "spool", "raise SystemExit(1)", "import time; time.sleep(600)"]
)
def test_no_fault_of_ours_drains_a_node(lab, slurm, space, fault):
    faults = {"policy": lab.policy("node1", "mode: ["), "spool": lab.full_spool("node1")}
    with slurm.configure("PrologEpilogTimeout=4"):
        slurm.wire()
        with faults.get(fault) or lab.sabotaged("node1", "lifecycle/job_start.py", fault):
            job = slurm.submit(space, LEAVE.format(space) + " --save 0")
            assert slurm.finish(job) == "COMPLETED"
        assert space.listener("log").alive == (fault != "spool")
        lab.run("login", "jobreaper uninstall slurm -w node[1-2]")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_python_that_cannot_start_drains_no_node(lab, slurm, space, fault):
    slurm.wire()
    with broken_python(lab, "node1", fault):
        assert survives(slurm, space, script="srun true && ")


def test_stages_that_outlast_slurms_limit_go_on_by_themselves(lab, slurm, space):
    slurm.wire()
    with slurm.configure("PrologEpilogTimeout=2"):
        job = slurm.submit(space, LEAVE.format(space))
        assert slurm.finish(job) == "COMPLETED"
        assert lab.closed_record("node1", job)["fates"]["ended"] == 1


def test_scratch(lab, slurm, space):
    slurm.wire()
    with lab.policy("node1", "scratch: /var/tmp/jobs"):
        job = slurm.start(space, f'touch "$JOB_SCRATCH/x" && echo $JOB_SCRATCH >{space}/path')
        assert space.outside("path").read_text() == f"/var/tmp/jobs/slurm-{job}\n"
        space.proceed()
        until(lambda: lab.run("node1", "ls /var/tmp/jobs") == "")
        slurm.finish(job)
