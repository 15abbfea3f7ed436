from pathlib import Path

import pytest

from tests.conftest import require
from tests.lab.reboot_cases import RebootCases
from tests.support import until


class Site:
    name, admins_note = "sge", ""

    def __init__(self, lab, grid):
        self._lab, self._grid = lab, grid

    def start_job_with_a_part_on_node2(self, space):
        job = self._grid.submit_parallel(space, space.pause())
        space.reach("go")
        return job

    def finish(self, space, job):
        self._grid.end(space, job, "normal end")

    def disabled(self, node):
        return self._lab.call("node1", f"qselect -qs d -q '*@{node}'").stdout.split()

    def is_drained(self, node):
        return len(self.disabled(node)) == 2

    def note(self, node):
        return ""

    def admin_drains(self, node):
        self._lab.run("node1", f"qmod -d '*@{node}'")

    def admin_resumes(self, node):
        self._lab.run("node1", f"qmod -e '*@{node}'")

    def stop_server(self):
        qmaster = "$(cat /var/spool/gridengine/qmaster/qmaster.pid)"
        return f"kill -STOP {qmaster}", f"kill -CONT {qmaster}"

    def cut_off(self):
        real = "/usr/lib/gridengine/qhost"
        return self._lab.changed("login", f"mount -B /bin/true {real}", f"umount {real}")


@pytest.fixture
def site(lab, grid):
    return Site(lab, grid)


class TestGridEngine(RebootCases):
    def test_a_queue_that_an_admin_had_disabled_stays_so(self, lab, site, rig):
        lab.run("node1", "qmod -d stock.q@node2")
        rig.call("request -w node2")
        rig.tick()
        rig.come_back()
        rig.be_healthy()
        assert (rig.tick(), site.disabled("node2")) == ({}, ["stock.q@node2"])

    @pytest.mark.parametrize("action", ["drain", "reboot"])
    def test_a_stuck_leftover(self, lab, grid, space, site, rig, action):
        require(":freezer:" in Path("/proc/self/cgroup").read_text(), "this needs the v1 freezer")
        rig.set_policy(stuck=action)
        script = f"listener {space}/frozen --detach; {space.pause()}"
        job = grid.submit(space, script, queue="all.q@node2")
        with lab.frozen("node2", space.listener("frozen").pid):
            grid.end(space, job, "normal end")
            assert rig.tick() == {"node2": "held" if action == "drain" else "rebooting"}
            assert site.is_drained("node2")
        until(lambda: not space.listener("frozen").alive)
        if action == "drain":  # case 16: it clears with no reboot
            assert (rig.tick(), site.is_drained("node2"), rig.rebooted()) == ({}, False, [])
        else:
            until(rig.rebooted)
