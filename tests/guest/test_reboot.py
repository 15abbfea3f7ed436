"""`jobreaper reboot` really reboots the guest, which is also the admin host. Case B8."""

import pytest

from tests.guest.conftest import resumed

POLICY = """
reboot:
  command: while [ ! -e /run/may-reboot ]; do sleep 1; done; systemctl reboot
  health_check: test -e /root/healthy
  healthy_within: {healthy_within}
"""
DROP_IN = "/etc/jobreaper/conf.d/reboot.yaml"


@pytest.fixture
def guest(installed):
    with resumed(installed) as guest:
        guest.write(DROP_IN, POLICY.format(healthy_within="1h"))
        yield guest


def tick(guest):
    """Gives each node's phase."""
    assert guest.call("jobreaper reboot tick").stderr == ""
    status = guest.call("jobreaper reboot status").stdout
    return [line.split()[1] for line in status.splitlines() if line.startswith("node1")]


def reboot(guest):
    """The command waits for the tick that gave it, which runs on the same host."""
    boot = guest.boot_id()
    guest.run("jobreaper reboot request -w node1")
    assert tick(guest) == ["rebooting"]
    guest.await_boot(other_than=boot, cause="touch /run/may-reboot")
    guest.until("sinfo -ho %T | grep -x drained")


@pytest.mark.parametrize(
    "has_slurmdbd", [pytest.param(False, marks=pytest.mark.guest_in_ci), True], ids=["alone", "dbd"]
)
def test_a_rebooted_node_is_resumed_and_still_wired(guest, has_slurmdbd):
    if has_slurmdbd:
        guest.start_accounting()
    guest.wire()
    reboot(guest)
    assert tick(guest) == ["checking"]
    guest.run("touch /root/healthy")
    assert tick(guest) == []

    job = guest.submit("ssh node1 listener log --detach --save 0")
    assert guest.finish(job) == "COMPLETED"
    assert guest.heard("/home/ana/log") == ["TERM", "saved"]
    assert guest.run("systemctl is-active jobreaper-sweep.timer") == "active"
    if has_slurmdbd:
        guest.until(f"sacct -nXP -j {job} -o State | grep -x COMPLETED")


def test_a_node_that_comes_back_unhealthy_says_so_in_its_reason(guest):
    reboot(guest)
    guest.write(DROP_IN, POLICY.format(healthy_within="1ms"))
    assert tick(guest) == ["failed"]
    assert guest.run("sinfo -hR -o %E") == (
        "jobreaper: failed: its health check still fails: exit status 1"
    )
    guest.run("scontrol update NodeName=node1 State=RESUME")
    assert tick(guest) == []
