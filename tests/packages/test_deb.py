"""The .deb on a real Grid Engine's nodes."""

import re
import subprocess

import pytest

from tests.lab import doctor
from tests.lab.cluster import POLICY, QUICK_POLICY, bystander, leftover
from tests.packages.conftest import output
from tests.packages.hosts import NODES, grid_without_jobreaper, settings
from tests.support import REPOSITORY, until

EARLIER_RELEASES = ["52cafb8", "ce4048b"]
INSTALL = "dpkg -i dist/jobreaper_*_all.deb"


@pytest.fixture(scope="module")
def grid(deb):
    with grid_without_jobreaper(deb) as grid:
        yield grid


@pytest.fixture
def lab(grid):
    """Every test must leave Grid Engine as it was, once the package is purged."""
    before = settings(grid)
    with bystander(grid.lab, "ana@node1"):
        yield grid.lab
    for node in NODES:
        grid.lab.run(node, "dpkg --purge jobreaper")
    assert settings(grid) == before
    grid.await_wrapper("node1", wired=False)


def start_messy_job(grid, space, name="worker"):
    script = f"listener {space}/{name} --detach\n{space.pause(name + '-go')}"
    job = grid.submit(space, script)
    space.reach(f"{name}-go")
    return job, space.listener(name)


def wire(grid):
    grid.lab.write("node1", "/etc/jobreaper/conf.d/quick.yaml", QUICK_POLICY)
    grid.lab.run("node1", "jobreaper install sge")
    grid.await_wrapper("node1")


def test_installing_wires_nothing_and_a_purge_leaves_no_file(grid, lab):
    def files():
        return lab.run("node2", "find /etc /usr /var/lib /var/spool -xdev -path '*jobreaper*'")

    before, found = settings(grid), files()
    lab.run("node2", INSTALL)
    assert settings(grid) == before
    assert lab.call("node2", "ls /var/lib/jobreaper /etc/cron.d/jobreaper").stdout == ""
    assert lab.run("node2", "find /etc/systemd -name 'jobreaper*'") == ""
    assert lab.run("node2", "systemd-analyze verify jobreaper-sweep.timer 2>&1") == ""
    lab.run("node2", "logrotate --debug /etc/logrotate.d/jobreaper")
    lab.run("node2", "ls /usr/lib/python3/dist-packages/jobreaper/lifecycle/__pycache__/job_end.*")
    lab.run("node2", "ls /usr/share/ansible/roles/jobreaper/tasks/main.yml")
    assert "was not touched" in lab.run("ana@node2", "jobreaper demo")
    lab.run("node2", "dpkg --purge jobreaper")
    assert files() == found


@pytest.fixture
def _no_group_kill(grid, lab):
    """So that an observed job leaves a rogue. An execd takes this up along with the wiring."""
    grid.set_global("execd_params", "ENABLE_ADDGRP_KILL=false")
    yield
    grid.set_global("execd_params", "none")


@pytest.mark.usefixtures("_no_group_kill")
def test_the_roll_out_page_works_as_printed(grid, lab, space):
    page = (REPOSITORY / "docs/rollout.md").read_text()
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", page)
    package, observe, review, enforce, everywhere, preview, clear, back_out = blocks
    for node in NODES:
        lab.run(node, package)
    assert "node1: sound" in lab.run("node1", f"set -e; {observe}")
    grid.await_wrapper("node1", queue="test.q")
    job = grid.submit(space, f"listener {space}/observed --detach --save 0", queue="test.q@node1")
    grid.finish(job)
    assert "TERM" not in space.listener("observed").heard
    assert lab.closed_record("node1", job)["mode"] == "observe"
    lab.run("node1", review)

    assert re.search(r"trial job \d+ of ana: 2 reaped", lab.run("node1", f"set -e; {enforce}"))
    job = grid.submit(space, f"strays leave {space}/strays", queue="test.q@node1")
    grid.finish(job)
    assert space.strays() == "0 of 14"

    assert "node[1-2]: sound" in lab.run("node1", f"set -e; {everywhere}")
    rogue, previewed = space.listener("observed"), lab.call("node1", preview)
    assert (previewed.returncode, f"{space}/observed" in previewed.stdout) == (1, True)
    assert "OK: " in lab.run("node1", f"set -e; {clear}")
    assert (rogue.alive, rogue.heard) == (False, ["TERM", "saved"])
    for node in NODES:
        lab.run(node, back_out)
        wiring = "/etc/ssh /etc/pam.d /etc/cron.d /etc/tmpfiles.d"
        assert lab.call(node, f"grep -rl --exclude lab.conf jobreaper {wiring}").stdout == ""
    assert lab.run("node1", f"cat /var/spool/jobreaper/jobs/{job}/*")


@pytest.mark.parametrize("ending", ["exit", "qdel"])
def test_a_job_that_runs_at_removal_ends_and_so_does_the_next(grid, lab, space, ending):
    lab.run("node1", INSTALL)
    wire(grid)
    job, worker = start_messy_job(grid, space)
    lab.run("node1", "dpkg --remove jobreaper")
    # The execd may not have heard yet, so this one meets a wrapper with no library.
    assert grid.finish(grid.submit(space, "exit 3"))["exit_status"] == "3"
    grid.delete(job) if ending == "qdel" else space.proceed("worker-go")
    assert grid.finish(job)["exit_status"] == {"exit": "0", "qdel": "137"}[ending]
    lab.call("node1", f"kill -KILL {worker.pid}")


@pytest.mark.parametrize("release", EARLIER_RELEASES)
def test_jobs_started_under_an_earlier_release_end_cleanly(
    grid, lab, space, deb, release, tmp_path
):
    _repack(deb, release, tmp_path, lab.outside("/home/root/earlier.deb"))
    lab.run("node1", f"dpkg -i earlier.deb && echo 'expire_after: 30d' >{POLICY}")
    wire(grid)
    started = {name: start_messy_job(grid, space, name) for name in ("deleted", "ending")}
    earlier = lab.run("node1", "jobreaper --version")
    lab.run("node1", INSTALL)
    assert lab.run("node1", "jobreaper --version") != earlier
    assert lab.run("node1", f"cat {POLICY}") == "expire_after: 30d"
    started["later"] = start_messy_job(grid, space, "later")  # by the hooks that the earlier wrote
    for name, (job, worker) in started.items():
        grid.delete(job) if name == "deleted" else space.proceed(f"{name}-go")
        grid.finish(job)
        assert (worker.heard[0], worker.alive) == ("TERM", False)
        assert leftover(lab.closed_record("node1", job), worker)
    notes = [each for each in doctor.findings(lab, "node1") if each["check"] == "hook-old"]
    assert [(each["is_fault"], each["mend"][:21]) for each in notes] == [
        (False, "jobreaper install sge")
    ]


def test_removal_is_refused_while_a_queue_is_wired_by_hand_to_the_packages_hook(grid, lab):
    lab.run("node1", INSTALL)
    with grid.queue_setting("terminate_method", "/usr/libexec/jobreaper/terminate_method $job_pid"):
        refusal = lab.call("node1", "dpkg --remove jobreaper")
    assert refusal.returncode == 1
    assert "sge was wired by hand" in refusal.stdout
    lab.run("node1", "test -x /usr/libexec/jobreaper/terminate_method && jobreaper --version")


def test_a_node_that_may_not_unwire_itself_keeps_hooks_that_stand_aside(grid, lab, space):
    for node in NODES:
        lab.run(node, INSTALL)
    lab.run("node1", "jobreaper install sge -w node2")
    grid.await_wrapper("node2")
    with lab.changed("node1", "qconf -dh node2", "qconf -ah node2"):
        assert "sge stays wired" in lab.run("node2", "dpkg --remove jobreaper")
    lab.run("node2", "test ! -e /etc/cron.d/jobreaper")
    job = grid.submit(space, space.pause(), queue="all.q@node2")
    grid.end(space, job, "qdel")
    lab.run("node2", INSTALL)
    assert list(doctor.faults(lab, "node2")) == ["sweep"]


def test_damaged_notes_and_another_name_for_the_python_do_not_hinder_removal(lab):
    lab.run("node1", f"{INSTALL} && /bin/python3 -I -m jobreaper install sge")
    lab.run("node1", "touch /var/lib/jobreaper/{wired/htcondor,htcondor.json}")
    assert "htcondor.json is damaged" in lab.run("node1", "dpkg --remove jobreaper")
    lab.run("node1", "rm /var/lib/jobreaper/{wired/htcondor,htcondor.json}")


def test_removal_leaves_what_a_venv_has_wired(grid, lab):
    lab.run("node1", f"{INSTALL} && {lab.venv}/bin/jobreaper install sge")
    wired = settings(grid)
    lab.run("node1", "dpkg --remove jobreaper")
    assert settings(grid) == wired
    lab.run("node1", f"{lab.venv}/bin/jobreaper uninstall sge")


def test_under_systemd_the_packages_own_units_are_used(lab, space):
    lab.write("node2", "/usr/local/bin/systemctl", f"#!/bin/sh\necho $* >>{space}/calls\n", "755")
    lab.run("node2", INSTALL)
    undo = "rm -r /run/systemd/system /usr/local/bin/systemctl"
    with lab.changed("node2", "mkdir -p /run/systemd/system", undo):
        lab.run("node2", "jobreaper install ssh")
        assert lab.run("node2", "find /etc/systemd /etc/cron.d -name 'jobreaper*'") == ""
    assert "enable --now jobreaper-sweep.timer" in space.outside("calls").read_text()
    until(lambda: lab.call("node1", "ssh node2 true").returncode == 0)


def _repack(deb, release, work, target):
    """The package, with the library and the hooks of that commit."""
    archive = ["git", "-C", REPOSITORY, "archive", release, "lib", "hooks"]
    if (old := subprocess.run(archive, capture_output=True)).returncode:
        pytest.skip(f"this clone lacks the commit {release}")
    subprocess.run(["tar", "x"], input=old.stdout, cwd=work, check=True)
    script = f"""
        dpkg-deb --raw-extract {deb} root
        library=root/usr/lib/python3/dist-packages/jobreaper
        mv $library/hooks lib/jobreaper && rm -r $library && mv lib/jobreaper $library
        cp -L hooks/* root/usr/libexec/jobreaper
        echo '# earlier' >>root/usr/libexec/jobreaper/terminate_method
        sed -i 's/^__version__ = "[^"]*/&~/' $library/__init__.py
        sed -i 's/^Version:.*/&~/' root/DEBIAN/control
        dpkg-deb --root-owner-group -Znone --build root {target}
    """
    output("sh", "-ec", script, cwd=work, umask=0o022)
