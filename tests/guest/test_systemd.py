"""jobreaper beside systemd: its timer, logind's sessions, and a user's own manager."""

import pytest

pytestmark = pytest.mark.guest_in_ci

HOOK = "/usr/libexec/jobreaper/installed/slurm_hook"
USER_BUS = "export XDG_RUNTIME_DIR=/run/user/$UID"


@pytest.fixture(scope="module", autouse=True)
def _wired(guest):
    guest.wire()
    guest.run("ssh ana@node1 listener bystander --detach")  # which starts her user manager
    yield
    assert (guest.is_alive("/home/ana/bystander"), guest.heard("/home/ana/bystander")) == (True, [])


def start(guest, space, script):
    """The job then waits for a line on `go`."""
    job = guest.submit(f"set -e; cd {space}; {script}; mkfifo go; read -r _ <go")
    guest.until(f"test -p {space}/go")
    return job


def cgroup_of(guest, log):
    return guest.run(f"read -r _ pid <{log} && cat /proc/$pid/cgroup")


def test_a_jobs_login_ends_with_it_and_a_service_with_its_variables_does_not(guest):
    """The service is case A3."""
    space = guest.workspace()
    job = start(
        guest,
        space,
        f"{USER_BUS}; dbus-update-activation-environment --systemd --all\n"
        f"ssh node1 listener {space}/login --detach --save 0",
    )
    guest.run(f"ssh ana@node1 systemd-run --user listener {space}/service")
    guest.until(f"test -s {space}/service")
    variables = guest.run(f"read -r _ pid <{space}/service && xargs -0n1 </proc/$pid/environ")
    assert f"JOBREAPER_SLURM_JOB={job}" in variables.splitlines()
    session = cgroup_of(guest, f"{space}/login").split("/")[3]
    assert session.startswith("session-")

    guest.run(f"echo >{space}/go", "ana")
    assert guest.finish(job) == "COMPLETED"
    guest.closed_record(job)
    assert guest.heard(f"{space}/login") == ["TERM", "saved"]
    guest.until(f"! systemctl is-active {session}")
    guest.run("systemctl start jobreaper-sweep.service")
    assert (guest.is_alive(f"{space}/service"), guest.heard(f"{space}/service")) == (True, [])


def test_the_timer_finishes_a_job_whose_epilog_did_nothing(guest):
    space = guest.workspace()
    job = start(guest, space, f"ssh node1 listener {space}/login --detach --save 0")
    guest.run(f"mount --bind /bin/true {HOOK}")
    guest.run(f"echo >{space}/go", "ana")
    assert guest.finish(job) == "COMPLETED"
    guest.run(f"umount {HOOK}")

    guest.until(f"grep -q saved {space}/login")
    guest.closed_record(job)
    guest.until("! systemctl is-active jobreaper-sweep.service | grep -x activating")
    assert guest.run("systemctl show -P Result jobreaper-sweep.service") == "success"


def test_removing_the_package_takes_the_timer_and_the_wiring_away(guest):
    guest.run("dpkg --remove jobreaper")
    assert "jobreaper" not in guest.run("systemctl list-timers --all")
    assert guest.call("grep -r jobreaper /etc/slurm/slurm.conf /etc/pam.d").stdout == ""
    assert guest.finish(guest.submit("ssh node1 true")) == "COMPLETED"
