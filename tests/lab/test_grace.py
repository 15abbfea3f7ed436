"""A longer grace and the order of the end, with real sshfs, under `run`, Slurm and Grid Engine."""

import shutil

import pytest

from tests.conftest import require, running_lab
from tests.lab.cluster import POLICY, QUICK_POLICY, bystander, events, leftover
from tests.lab.sge.grid import Grid
from tests.lab.slurm.partition import Partition, running_slurm
from tests.support import until

SLOW_SOLVER = """
program_stages:
  solver: [{signal: TERM, wait: 60}, {signal: KILL, wait: 5}]
"""
SAVE = 5  # seconds, which is twice the lab's grace


def saving_to_sshfs(lab, space):
    """A script's lines. Its detached process saves on TERM, to a mount of a folder of node2."""
    require(shutil.which("sshfs"), "this needs sshfs")
    lab.run("node1", "chmod 666 /dev/fuse")  # the lab's own device file
    remote, mount = (f"/tmp/{kind}-{space.outside().name}" for kind in ("remote", "mount"))
    lab.run("ana@node2", f"mkdir {remote}")
    saver = space.script(
        "saver",
        f"trap 'sleep 0.5; echo whole >{mount}/result; exit' TERM\n"
        f"touch {space}/saver-ready; sleep 300 & wait",
    )
    lines = (
        f"mkdir {mount}; sshfs -o sftp_server=/usr/lib/openssh/sftp-server node2:{remote} {mount}\n"
        f"setsid -f {saver} </dev/null >/dev/null 2>&1\n"
        f"until [ -e {space}/saver-ready ]; do sleep 0.1; done"
    )

    def check(record):
        assert lab.run("node2", f"cat {remote}/result") == "whole"
        assert lab.run("ana@node1", f"ls -A {mount}") == ""  # it is unmounted, and nothing fell in
        fates = {each["name"]: each["fate"] for each in record["leftovers"]}
        assert [fates[name] for name in ("saver", "sshfs", "ssh")] == ["ended"] * 3

    return lines, check


class TestRun:
    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls):
        with running_lab("bare") as lab:
            lab.write("node1", POLICY, QUICK_POLICY)
            yield lab

    def record_of(self, lab, space, script, variables=""):
        command = f"echo $$ >{space}/run; {variables} exec jobreaper run -- "
        with bystander(lab, "ana@node1"):
            lab.run("ana@node1", command + space.script("job", script))
        return lab.records("ana@node1", f"run-{space.outside('run').read_text().strip()}")[-1]

    def test_a_job_saves_to_its_own_sshfs_mount(self, lab, space):
        lines, check = saving_to_sshfs(lab, space)
        check(self.record_of(lab, space, lines))

    def test_a_bad_grace_is_named_and_printed_as_text(self, lab, space):
        record = self.record_of(lab, space, "true", r"JOBREAPER_GRACE=$'soon\e[2J'")
        assert events(record, "grace")[0]["asked"] == "soon\x1b[2J"
        shown = lab.run("ana@node1", f"jobreaper show run-$(<{space}/run)")
        assert "JOBREAPER_GRACE=soon" in shown and "not a duration" in shown and "\x1b" not in shown


class TestSlurm:
    """With `pgid`, TaskEpilog warns the script's group, and the Epilog what is detached."""

    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls):
        with running_slurm("pgid") as lab:
            Partition(lab).wire()
            yield lab

    def test_a_job_saves_to_its_own_sshfs_mount(self, lab, space):
        lines, check = saving_to_sshfs(lab, space)
        with bystander(lab, "ana@node1"):
            job = Partition(lab).submit(space, lines)
            assert Partition(lab).finish(job) == "COMPLETED"
        check(lab.closed_record("node1", job))

    def test_the_node_is_held_while_a_job_that_has_asked_saves(self, lab, space):
        slurm, short = Partition(lab), "PATIENCE = {**PATIENCE, 'epilog': 3}"
        script = (
            f"listener {space}/detached --save {SAVE} --detach\n"
            f"listener {space}/in-group --save {SAVE} &\n"
            f"until [ -s {space}/in-group ]; do sleep 0.1; done"
        )
        with (
            lab.policy("node1", "max_grace: 2m"),
            lab.sabotaged("node1", "schedulers/slurm/hook.py", short),
            bystander(lab, "ana@node1"),
        ):
            job = slurm.submit(space, script, "-w node1 --export=ALL,JOBREAPER_GRACE=1m")
            until(lambda: slurm.state(job) == "COMPLETED", 120)
            for name in ("detached", "in-group"):
                assert "saved" in space.listener(name).heard
        record = lab.closed_record("node1", job)
        assert [each["seconds"] for each in events(record, "grace")] == [60]
        assert events(record, "fault") == []


class TestGridEngine:
    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls):
        with running_lab("sge", ["sge_qmaster", "sge_execd", "qsub"]) as lab:
            lab.write("node1", POLICY, QUICK_POLICY)
            lab.run("node1", "jobreaper install sge --queue all.q")
            Grid(lab).await_wrapper("node1")
            yield lab

    def test_a_job_saves_to_its_own_sshfs_mount(self, lab, space):
        lines, check = saving_to_sshfs(lab, space)
        with bystander(lab, "ana@node1"):
            job = Grid(lab).submit(space, lines)
            record = lab.closed_record("node1", job)
        check(record)

    def test_a_deleted_job_that_has_asked_and_a_slow_program_both_save(self, lab, space):
        grid, other = Grid(lab), lab.workspace()
        saver = f"listener {{}}/saver --save {SAVE} --detach"
        with lab.policy("node1", f"max_grace: 2m{SLOW_SOLVER}"), bystander(lab, "ana@node1"):
            script = f"{saver.format(space)}; {space.pause()}"
            asks = grid.submit(space, script, "-v JOBREAPER_GRACE=1m")
            script = f"{saver.format(other)} --name solver; listener {other}/stubborn --detach"
            solves = grid.submit(other, f"{script}; {other.pause()}")
            space.reach("go")
            other.reach("go")
            grid.delete(f"{asks} {solves}")
            lab.closed_record("node1", asks)
            record = lab.closed_record("node1", solves)
        assert "saved" in space.listener("saver").heard and "saved" in other.listener("saver").heard
        kills = [each["pids"] for each in events(record, "signal") if each["signal"] == "KILL"]
        assert kills == [[other.listener("stubborn").pid]]
        assert leftover(record, other.listener("saver"))["signal"] == "TERM"
