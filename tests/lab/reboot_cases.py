"""Rolling reboots, the same for each scheduler. Cases 22 and 23.

A test module gives the fixture `site`, and imports `RebootCases`. Nothing is really rebooted: the
stand-in command only leaves a mark, and the test binds a new boot id over the old.
"""

import json

import pytest

from jobreaper.schedulers.base import DRAIN_NOTE
from tests.support import until

BOOT_ID = "/proc/sys/kernel/random/boot_id"


class Rig:
    """node2 is rebooted; the ticks run on login."""

    def __init__(self, lab, space, scheduler):
        self._lab, self._space, self._scheduler = lab, space, scheduler
        self.set_policy()

    def set_policy(self, **changes):
        space = self._space
        settings = {
            "scheduler": self._scheduler,
            "command": f"echo $(hostname) >>{space}/rebooted",
            "cleanup": f"echo $(hostname) >>{space}/cleaned",
            "health_check": f"test -e {space}/healthy",
            **changes,
        }
        lines = "".join(f"  {key}: {value}\n" for key, value in settings.items())
        self._lab.write("login", "/etc/jobreaper/jobreaper.yaml", f"reboot:\n{lines}")

    def call(self, arguments):
        return self._lab.call("login", f"jobreaper reboot {arguments}")

    def tick(self):
        """Gives each node's phase."""
        assert self.call("tick").stderr == ""
        return self.phases()

    def phases(self):
        return {
            e["node"]: e["phase"] for e in json.loads(self.call("status --json").stdout)["nodes"]
        }

    def rebooted(self):
        log = self._space.outside("rebooted")
        return log.read_text().split() if log.exists() else []

    def come_back(self, node="node2"):
        until(lambda: node in self.rebooted())
        new = f"cat /proc/sys/kernel/random/uuid >{self._space}/boot-{node}"
        self._lab.run(node, f"{new}; mount --bind {self._space}/boot-{node} {BOOT_ID}")

    def be_healthy(self):
        self._space.outside("healthy").touch()


class RebootCases:
    @pytest.fixture
    def rig(self, lab, space, site):
        yield Rig(lab, space, site.name)
        lab.run("login", "rm -f /var/lib/jobreaper/reboots.json /etc/jobreaper/jobreaper.yaml")
        for node in ("node1", "node2"):
            lab.call(node, f"umount {BOOT_ID}")
            site.admin_resumes(node)

    def test_a_busy_node_is_rebooted_once_empty_and_resumed_once_healthy(
        self, lab, space, site, rig
    ):
        job = site.start_job_with_a_part_on_node2(space)
        assert rig.call("request -w node2").stdout == "node2: requested\n"
        assert rig.call("tick --dry-run").stdout == "node2: would be draining: requested\n"
        assert not site.is_drained("node2")
        assert rig.tick() == rig.tick() == {"node2": "draining"}
        assert (site.is_drained("node2"), rig.rebooted()) == (True, [])
        assert not space.outside("cleaned").exists()

        site.finish(space, job)
        ticks = [lab.start("login", "jobreaper reboot tick") for _ in range(2)]
        assert [tick.wait(90) for tick in ticks] == [0, 0]
        rig.be_healthy()
        assert rig.tick() == {"node2": "rebooting"}  # it still has its boot id
        space.outside("healthy").unlink()
        rig.come_back()
        assert rig.tick() == {"node2": "checking"}
        assert site.is_drained("node2")
        rig.be_healthy()
        assert rig.tick() == {}
        assert (site.is_drained("node2"), site.note("node2"), rig.rebooted()) == (
            False,
            "",
            ["node2"],
        )
        assert space.outside("cleaned").read_text() == "node2\n"

    @pytest.mark.parametrize("fault", ["keeps its boot id", "stays unhealthy", "clean-up fails"])
    def test_a_node_that_fails_stays_out_and_stops_the_rest(self, site, rig, fault):
        rig.set_policy(**({"cleanup": "exit 3"} if fault == "clean-up fails" else {}))
        rig.call("request -w node2")
        rig.tick()
        if fault == "stays unhealthy":
            rig.come_back()
            rig.tick()
        rig.set_policy(return_within="1ms", healthy_within="1ms")
        rig.call("request -w node1")
        assert rig.tick() == {"node2": "failed", "node1": "waiting"}
        rig.set_policy(max_out=2)
        assert rig.tick() == {"node2": "failed", "node1": "waiting"}
        status = rig.call("status")
        assert (status.returncode, "Halted" in status.stdout) == (1, True)
        assert (site.is_drained("node2"), site.is_drained("node1")) == (True, False)
        remark = json.loads(rig.call("status -w node2 --json").stdout)["nodes"][0]["remark"]
        assert site.note("node2") == ("" if site.name == "sge" else f"jobreaper: failed: {remark}")
        rig.call("cancel -w node1")
        site.admin_resumes("node2")
        assert (rig.tick(), site.note("node2")) == ({}, "")
        assert rig.rebooted() == ([] if fault == "clean-up fails" else ["node2"])

    def test_cancelling_a_second_try_does_not_resume_a_failed_node(self, site, rig):
        rig.set_policy(cleanup="exit 3")
        rig.call("request -w node2")
        assert rig.tick() == {"node2": "failed"}
        rig.call("request -w node2")
        assert "left drained" in rig.call("cancel").stdout
        assert (rig.tick(), site.is_drained("node2"), rig.rebooted()) == ({}, True, [])

    def test_a_second_try_takes_the_failure_out_of_the_note(self, site, rig):
        rig.set_policy(cleanup=r"""printf 'no <disk> & "a|b"\a'; exit 3""")
        rig.call("request -w node2")
        assert rig.tick() == {"node2": "failed"}
        notes = [site.note("node2")]
        rig.set_policy()
        rig.call("request -w node2")
        assert rig.tick() == {"node2": "rebooting"}
        notes.append(site.note("node2"))
        failed = "jobreaper: failed: its clean-up failed: exit status 3: no disk a b"
        assert notes == (["", ""] if site.name == "sge" else [failed, DRAIN_NOTE])
        rig.come_back()
        rig.be_healthy()
        assert (rig.tick(), site.is_drained("node2"), site.note("node2")) == ({}, False, "")

    def test_the_cap(self, site, rig):
        rig.call("request -w node2,node1")
        assert sorted(rig.tick().values()) == ["rebooting", "waiting"]
        assert [site.is_drained(node) for node in ("node1", "node2")].count(True) == 1

    def test_a_node_that_an_admin_has_drained_is_hers(self, site, rig):
        site.admin_drains("node2")
        rig.call("request -w node2")
        assert rig.tick() == {"node2": "waiting"}
        rig.call("cancel -w node2")
        assert (rig.tick(), site.is_drained("node2"), rig.rebooted()) == ({}, True, [])
        assert site.note("node2") == site.admins_note

    @pytest.mark.parametrize("how", ["cancel", "cancel --hold", "an admin resumes it"])
    def test_calling_it_off(self, space, site, rig, how):
        job = site.start_job_with_a_part_on_node2(space)
        rig.call("request -w node2")
        rig.tick()
        rig.call(f"{how} -w node2") if how.startswith("cancel") else site.admin_resumes("node2")
        site.finish(space, job)
        assert (rig.tick(), rig.rebooted()) == ({}, [])
        assert site.is_drained("node2") == (how == "cancel --hold")

    @pytest.mark.parametrize("fault", ["fails", "hangs"])
    def test_with_no_answer_from_the_scheduler_nothing_is_rebooted(
        self, lab, space, site, rig, fault
    ):
        job = site.start_job_with_a_part_on_node2(space)
        rig.call("request -w node2")
        rig.tick()
        site.finish(space, job)
        with lab.changed("node1", *site.stop_server()) if fault == "hangs" else site.cut_off():
            done = rig.call("tick")
        assert (done.returncode, bool(done.stderr)) == (1, True)
        assert (rig.phases(), rig.rebooted(), site.is_drained("node2")) == (
            {"node2": "draining"},
            [],
            True,
        )

    def test_a_misspelt_name_or_no_command_changes_nothing(self, rig):
        done = rig.call("request -w node2,nod1")
        assert (done.returncode, "nod1 is not one of" in done.stderr, rig.tick()) == (2, True, {})
        rig.set_policy(command="", max_uptime="10m")
        assert (rig.call("request -w node2").returncode, rig.tick()) == (2, {})
