import pytest

from tests.lab.reboot_cases import RebootCases
from tests.support import until


class Site:
    name, admins_note = "slurm", "bad DIMM | slot 3"

    def __init__(self, lab, slurm):
        self._lab, self._slurm = lab, slurm

    def start_job_with_a_part_on_node2(self, space):
        return self._slurm.start(space, "", "-N 2")

    def finish(self, space, job):
        space.proceed()
        until(lambda: self._slurm.state(job) == "COMPLETED")

    def is_drained(self, node):
        return "DRAIN" in self._lab.run("node1", f"scontrol show node {node}")

    def note(self, node):
        return self._lab.run("node1", f"sinfo -hR -n {node} -o %E")

    def admin_drains(self, node):
        reason = f"Reason='{self.admins_note}'"
        self._lab.run("node1", f"scontrol update NodeName={node} State=DRAIN {reason}")

    def admin_resumes(self, node):
        self._lab.call("node1", f"scontrol update NodeName={node} State=RESUME")

    def stop_server(self):
        pid = self._slurm.daemon("node1", "slurmctld")
        return f"kill -STOP {pid}", f"kill -CONT {pid}"

    def cut_off(self):
        return self._lab.changed(
            "login", "mount -B /bin/true /usr/bin/squeue", "umount /usr/bin/squeue"
        )


@pytest.fixture
def site(lab, slurm):
    return Site(lab, slurm)


class TestSlurm(RebootCases):
    def test_a_node_that_slurm_takes_for_crashed_is_resumed(self, lab, slurm, space, site, rig):
        rig.call("request -w node2")
        rig.tick()
        rig.come_back()
        lab.run("node2", f"kill {(old := slurm.daemon('node2'))}")
        until(lambda: lab.state_of("node2", old) == "")
        lab.run("node1", 'scontrol update NodeName=node2 State=DOWN Reason="$(sinfo -hR -o %E)"')
        lab.run("node2", "slurmd -b </dev/null >/dev/null 2>&1")
        assert (rig.tick(), site.is_drained("node2")) == ({"node2": "checking"}, True)
        rig.be_healthy()
        assert rig.tick() == {}
        assert slurm.finish(slurm.submit(space, "true", "-w node2")) == "COMPLETED"

    def test_an_admins_drain_after_ours_stays(self, site, rig):
        rig.call("request -w node2")
        rig.tick()
        site.admin_drains("node2")
        rig.come_back()
        rig.be_healthy()
        assert (rig.tick(), site.note("node2")) == ({}, site.admins_note)
