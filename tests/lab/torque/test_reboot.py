import re

import pytest

from tests.lab.reboot_cases import RebootCases
from tests.support import until


class Site:
    name, admins_note = "torque", "bad DIMM"

    def __init__(self, lab, batch):
        self._lab, self._batch = lab, batch

    def start_job_with_a_part_on_node2(self, space):
        job = self._batch.submit(space, space.pause(), nodes="node1+node2")
        space.reach("go")
        return job

    def finish(self, space, job):
        space.proceed()
        until(lambda: self._batch.status(job)["job_state"] == "C")
        self._lab.closed_record("node2", job)

    def _field(self, node, name):
        found = re.search(f"<{name}>([^<]*)<", self._lab.run("node1", f"pbsnodes -x {node}"))
        return found[1] if found else ""

    def is_drained(self, node):
        return "offline" in self._field(node, "state")

    def note(self, node):
        return self._field(node, "note")

    def admin_drains(self, node):
        self._lab.run("node1", f"pbsnodes -o -N '{self.admins_note}' {node}")

    def admin_resumes(self, node):
        self._lab.run("node1", f"pbsnodes -c -N '' {node}")

    def stop_server(self):
        server = self._lab.run("node1", "ps -C pbs_server -o pid=")
        return f"kill -STOP {server}", f"kill -CONT {server}"

    def cut_off(self):
        real = self._lab.run("login", "command -v pbsnodes")
        return self._lab.changed("login", f"mount -B /bin/true {real}", f"umount {real}")


@pytest.fixture
def site(lab, batch):
    return Site(lab, batch)


class TestTorque(RebootCases):
    def test_an_admins_drain_after_ours_and_her_note_stay(self, site, rig):
        rig.call("request -w node2")
        rig.tick()
        site.admin_drains("node2")
        rig.come_back()
        rig.be_healthy()
        assert (rig.tick(), site.is_drained("node2"), site.note("node2")) == ({}, True, "bad DIMM")

    def test_a_note_on_a_node_in_service_outlasts_its_reboot(self, lab, site, rig):
        lab.run("node1", "pbsnodes -N 'rack 4 & <5>' node2")
        before = site.note("node2")
        rig.call("request -w node2")
        rig.tick()
        rig.come_back()
        rig.be_healthy()
        assert (rig.tick(), site.is_drained("node2"), site.note("node2")) == ({}, False, before)

    def test_a_suspended_job_keeps_its_node(self, lab, batch, space, rig):
        job = batch.submit(space, space.pause(), nodes="node2")
        space.reach("go")
        until(lambda: batch.status(job)["job_state"] == "R")
        with lab.changed("node1", f"qsig -s suspend {job}", f"qsig -s resume {job}"):
            rig.call("request -w node2")
            assert rig.tick() == {"node2": "draining"}
        space.proceed()
        until(lambda: batch.status(job)["job_state"] == "C")
