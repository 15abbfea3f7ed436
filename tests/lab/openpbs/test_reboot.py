import json

import pytest

from tests.lab.openpbs.batch import NODES
from tests.lab.reboot_cases import RebootCases
from tests.support import until


class Site:
    name, admins_note = "openpbs", "bad DIMM"

    def __init__(self, lab, batch):
        self._lab, self._batch = lab, batch

    def start_job_with_a_part_on_node2(self, space):
        job = self._batch.submit(space, space.pause(), nodes=NODES)
        space.reach("go")
        return job

    def finish(self, space, job):
        space.proceed()
        until(lambda: self._batch.status(job)["job_state"] == "F")

    def _field(self, node, name):
        nodes = json.loads(self._lab.run("node1", f"pbsnodes -F json {node}"))["nodes"]
        return nodes[node].get(name, "")

    def is_drained(self, node):
        return "offline" in self._field(node, "state")

    def note(self, node):
        return self._field(node, "comment")

    def admin_drains(self, node):
        self._lab.run("node1", f"pbsnodes -o -C '{self.admins_note}' {node}")

    def admin_resumes(self, node):
        self._lab.run("node1", f"pbsnodes -r {node}; qmgr -c 'unset node {node} comment'")

    def stop_server(self):
        server = self._lab.run("node1", "cat /var/spool/pbs/server_priv/server.lock")
        return f"kill -STOP {server}", f"kill -CONT {server}"

    def cut_off(self):
        real = self._lab.run("login", "command -v pbsnodes")
        return self._lab.changed("login", f"mount -B /bin/true {real}", f"umount {real}")


@pytest.fixture
def site(lab, batch):
    return Site(lab, batch)


class TestOpenPbs(RebootCases):
    def test_a_suspended_job_keeps_its_node(self, lab, batch, site, space, rig):
        job = batch.submit(space, space.pause(), nodes=["node2"])
        space.reach("go")
        until(lambda: batch.status(job)["substate"] == 42)
        with lab.changed("node1", f"qsig -s suspend {job}", f"qsig -s resume {job}"):
            rig.call("request -w node2")
            assert rig.tick() == {"node2": "draining"}
        rig.call("cancel")
        rig.tick()
        until(lambda: batch.status(job)["job_state"] == "R")
        site.finish(space, job)
