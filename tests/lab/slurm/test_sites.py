"""`install slurm` at sites with drop-in folders, a template, or configless nodes."""

import pytest

from tests.lab import doctor
from tests.lab.cluster import bystander
from tests.lab.slurm.partition import CONF, Partition
from tests.lab.upgrade.releases import earlier_release
from tests.support import until

CACHE = "/run/slurm/conf/slurm.conf"
KEYS = ("Prolog", "TaskProlog", "TaskEpilog", "Epilog")


@pytest.fixture
def slurm(lab):
    with bystander(lab, "ana@node1"), bystander(lab, "ana@node2"):
        yield Partition(lab)
    lab.run("login", "jobreaper uninstall slurm -w node[1-2]")


def site_hooks(space, keys=KEYS):
    """Lines for slurm.conf. Each hook adds its name to a file."""
    return [f"{key}={space.script(key, f'echo {key} >>{space}/calls')}" for key in keys]


def run_job(slurm, space, node="node1"):
    """Whether its stray was reaped, and which of the site's hooks ran."""
    (calls := space.outside("calls")).write_text("")
    calls.chmod(0o666)
    own = slurm.lab.workspace()
    job = slurm.submit(own, f"listener {own}/log --detach --save 0", f"-w {node}")
    assert slurm.finish(job) == "COMPLETED"
    return not own.listener("log").alive, tuple(calls.read_text().split())


def text_of_conf(lab):
    return lab.run("node1", f"cat {CONF}")


def test_a_mistyped_variable_wires_nothing(lab):
    before = text_of_conf(lab)
    for host, options in (("node1", ""), ("login", "-w node1")):
        done = lab.call(host, f"SLURM_CONF={CONF}x jobreaper install slurm {options}")
        assert (done.returncode, f"SLURM_CONF names {CONF}x" in done.stderr) == (1, True)
    assert text_of_conf(lab) == before
    assert "unwired" in doctor.faults(lab, "node1")


def test_an_image_with_no_proc_and_no_config(lab):
    image = "mount -t tmpfs tmpfs /proc && mount -t tmpfs -o mode=755 tmpfs /etc/slurm"
    steps = (
        f"{image} && ! jobreaper install slurm && jobreaper install slurm --keep-config"
        " && test -x /etc/slurm/jobreaper/slurm_prolog && jobreaper uninstall slurm"
        f" && echo ClusterName=a >{CONF} && jobreaper install slurm && cat {CONF}"
        " && jobreaper uninstall slurm"
    )
    output = lab.run("node2", f"unshare --mount sh -c '{steps}'")
    assert "TaskProlog=/etc/slurm/jobreaper/slurm_task_prolog  # jobreaper" in output
    assert "have slurmd read" not in output


def test_drop_ins(lab, slurm, space):
    for key in ("Prolog", "Epilog"):
        lab.write(
            "node1", f"/etc/slurm/{key}.d/a.sh", f"#!/bin/sh\necho {key} >>{space}/calls", "755"
        )
    with slurm.configure("Prolog=/etc/slurm/Prolog.d/*", "Epilog=/etc/slurm/Epilog.d/*.sh"):
        before = text_of_conf(lab)
        said = lab.run("login", "jobreaper install slurm --drop-in -w node[1-2]")
        assert "With no TaskProlog of ours" in said
        assert run_job(slurm, space) == (True, ("Prolog", "Epilog"))
        doctor.make_sound(lab, "node1")
        doctor.found_and_mended(lab, "node1", "rm /etc/slurm/Epilog.d/zz-*", "hook-missing")
        lab.run("node1", "jobreaper uninstall slurm")
        assert run_job(slurm, space, "node2") == (True, ("Prolog", "Epilog"))
        lab.run("node2", "jobreaper uninstall slurm")
        assert lab.run("node1", "find /etc/slurm/*.d -type f -printf '%f '") == "a.sh a.sh"
        assert text_of_conf(lab) == before


def test_a_template(lab, slurm, space):
    with slurm.configure(*site_hooks(space)):
        before = text_of_conf(lab)
        lines = lab.run("ana@login", "jobreaper install slurm --print-config")
        lab.run("node1", "jobreaper install slurm --keep-config")
        assert text_of_conf(lab) == before
        assert "--print-config" in doctor.faults(lab, "node1")["setting"][0]
    with slurm.configure(*lines.splitlines()):
        assert run_job(slurm, space) == (True, KEYS)
        assert lab.run("node1", "jobreaper install slurm") == "Nothing to change."
        assert lab.run("login", "jobreaper install slurm --print-config") == lines
        doctor.make_sound(lab, "node1")
        lab.run("node1", "jobreaper uninstall slurm")
        assert run_job(slurm, space) == (False, KEYS)


def test_install_moves_an_earlier_releases_wiring_over(lab, slurm, space):
    with slurm.configure(*site_hooks(space)):
        before = text_of_conf(lab)
        with earlier_release(lab, "node1"):
            lab.run("node1", "jobreaper install slurm")
        doctor.make_sound(lab, "node1")
        lab.run("node1", "jobreaper install slurm && scontrol reconfigure")
        assert "TaskEpilog=/etc/slurm/jobreaper/slurm_task_epilog" in text_of_conf(lab)
        assert run_job(slurm, space) == (True, KEYS)
        lab.run("node1", "jobreaper uninstall slurm")
        assert text_of_conf(lab) == before


def test_configless(lab, slurm, space):
    """The last test, as node2 stays configless."""

    def reconfigure():
        lab.run("node1", "scontrol reconfigure")
        until(lambda: lab.call("node2", f"cat {CACHE}").stdout.strip() == text_of_conf(lab))
        until(lambda: lab.call("node2", "scontrol show slurmd").returncode == 0)

    lines = ["SlurmctldParameters=enable_configless", *site_hooks(space)]
    lab.run("node1", f"rm -rf /etc/slurm/jobreaper; cat >>{CONF}", "\n".join(lines) + "\n")
    for node, daemon in (("node1", "slurmctld"), ("node2", "slurmd")):
        lab.run(node, f"kill {(pid := slurm.daemon(node, daemon))}")
        until(lambda node=node, pid=pid: lab.state_of(node, pid) == "")
    lab.run("node1", "slurmctld")
    until(lambda: "UP" in lab.call("node1", "scontrol ping").stdout)
    # With no option, as where DNS names the controller.
    lab.run("node2", "umount /etc/slurm && SLURM_CONF_SERVER=node1 slurmd")
    until(lambda: lab.call("node2", "scontrol show slurmd").returncode == 0)
    before = text_of_conf(lab)

    refusal = lab.call("node1", "jobreaper install slurm")
    assert (refusal.returncode, "would drain node2" in refusal.stderr) == (1, True)
    assert text_of_conf(lab) == before
    assert "on the controller" in lab.run("node2", "jobreaper install slurm --observe")
    assert "ssh node1" in doctor.faults(lab, "node2")["setting"][0]
    lab.run("node1", "jobreaper install slurm --observe")
    reconfigure()
    assert run_job(slurm, space, "node2") == (False, KEYS)
    newest = max(lab.json("node2", "jobreaper list"), key=lambda each: int(each["job"]))
    assert newest["fates"]["observed"] == 1
    doctor.make_sound(lab, "node2")

    lab.run("login", "jobreaper install slurm --queue all -w node[1-2]")
    assert run_job(slurm, space, "node2") == (True, KEYS)
    assert lab.run("node1", "jobreaper install slurm --queue all") == "Nothing to change."
    lab.run("login", "jobreaper uninstall slurm -w node[1-2]")
    assert text_of_conf(lab) == before
    reconfigure()
    assert run_job(slurm, space, "node2") == (False, KEYS)
