"""Grid Engine's faults, and those of any node."""

import json
import os

import pytest

from tests.lab import doctor
from tests.patching import sed
from tests.support import until

HOOKS = "/usr/libexec/jobreaper/installed"
NODES = ("node1", "node2")


@pytest.fixture(scope="module")
def wired(lab, grid):
    lab.install_ssh(NODES)


@pytest.fixture(autouse=True)
def sound(lab, wired):
    doctor.make_sound(lab, "node1")


def test_sound_nodes_fold_into_one_report_of_their_wiring_and_kernel(lab):
    doctor.make_sound(lab, "node2")
    lines = lab.run("login", "jobreaper doctor -w node[1-2]").splitlines()
    assert lines[0].startswith("node[1-2]: sound")
    assert lines[1] == "  wired:  sge (all.q: enforce); ssh"
    offered = lines[2].partition("; but no")[0]
    assert "cgroup, cgroup.kill, tag" in offered
    assert ("pidfd" in offered) == hasattr(os, "pidfd_open")
    assert lines[4].strip() == "$ jobreaper install sge --queue stock.q --observe -w 'node[1-2]'"


def test_a_kernel_without_a_cgroup_tree_is_told_and_is_no_fault(lab):
    with lab.without_cgroup_tree("node1"):
        (report,) = lab.json("node1", "jobreaper doctor")
    assert (report["evidence"]["cgroup"], report["evidence"]["tag"]) == (False, True)


@pytest.mark.parametrize(
    ("damage", "check"),
    [
        (f"rm {HOOKS}/terminate_method", "hook-missing"),
        (f"chmod 700 {HOOKS}/terminate_method", "hook-mode"),
        (f"chmod 750 {HOOKS}", "hook-mode"),
        (f"chown ana {HOOKS}/shepherd_cmd", "hook-owner"),
        (f"chmod 777 {HOOKS}/shepherd_cmd", "hook-owner"),
        (
            sed("s|^HOOK_PYTHON=.*|HOOK_PYTHON=/opt/gone/python3|", f"{HOOKS}/shepherd_cmd"),
            "interpreter",
        ),
        ("chmod 750 VENV", "interpreter"),
        ("qconf -purge queue terminate_method all.q@node1", "terminate-method"),
        ("qconf -dconf node1", "setting"),
        ("rm /etc/cron.d/jobreaper", "sweep"),
        ("mkdir -p /var/spool/jobreaper && chmod 777 /var/spool/jobreaper", "spool"),
        ("rm /etc/ssh/ssh_config.d/*jobreaper*", "ssh-mark"),
        ("rm /etc/ssh/sshd_config.d/*jobreaper*", "ssh-mark"),
        ("rm /etc/ssh/sshrc", "ssh-mark"),
        (sed("/pam_exec/d", "/etc/pam.d/sshd"), "ssh-mark"),
    ],
)
def test_the_fault_is_found_and_its_command_mends_it(lab, damage, check):
    doctor.found_and_mended(lab, "node1", damage.replace("VENV", str(lab.venv)), check)


@pytest.mark.parametrize(
    ("damage", "check"),
    [
        (f"rm {HOOKS}/terminate_method", "hook-missing"),
        (f"chmod 777 {HOOKS}/shepherd_cmd", "hook-owner"),
        ("qconf -dconf node2", "setting"),
        ("rm /etc/cron.d/jobreaper", "sweep"),
    ],
)
def test_a_mend_for_another_node_acts_there_and_keeps_its_modes(lab, damage, check):
    observe = "sge --queue stock.q"
    doctor.make_sound(lab, "node2")
    with lab.changed(
        "node2", f"jobreaper install {observe} --observe", f"jobreaper uninstall {observe}"
    ):
        doctor.found_and_mended(lab, "node2", damage, check, asked_on="login")
    lab.run("login", "test ! -e /var/lib/jobreaper")


def test_a_node_that_may_not_read_the_settings_is_sound(lab):
    doctor.make_sound(lab, "node2")
    with lab.changed(
        "node1", "qconf -dh node2; qconf -ds node2", "qconf -ah node2; qconf -as node2"
    ):
        found = doctor.findings(lab, "node2")
    assert [(each["check"], each["is_fault"]) for each in found] == [("unexamined", False)]


def test_a_silent_qmaster_is_waited_for_once(lab, space):
    hung = space.script("qconf", f"echo >>{space}/calls; exec sleep 60")
    with lab.sabotaged("node1", "schedulers/commands.py", "run.__kwdefaults__['patience'] = 2"):
        done = lab.call(
            "node1", f"PATH={hung.rpartition('/')[0]}:$PATH jobreaper doctor -w node[1-2]"
        )
    assert (done.returncode, space.outside("calls").read_text()) == (1, "\n")
    assert "qconf got no answer" in done.stdout


def test_damaged_notes_are_named(lab):
    notes = "/var/lib/jobreaper/sge.json"
    with lab.changed("node1", f"mv {notes} /tmp/notes; touch {notes}", f"mv /tmp/notes {notes}"):
        assert f"{notes} is damaged" in lab.call("node1", "jobreaper doctor").stdout


def test_a_queue_that_a_missing_hook_has_put_in_error(lab, grid, space):
    grid.await_wrapper("node1")
    lab.run("node1", f"rm {HOOKS}/shepherd_cmd")
    job = grid.submit(space, "true")
    until(lambda: lab.call("node1", "qselect -qs E").stdout)
    grid.delete(job)
    found = doctor.faults(lab, "node1")
    assert list(found) == ["hook-missing", "queue-error"]
    lab.run("node1", "\n".join(found["hook-missing"] + found["queue-error"]))
    assert doctor.faults(lab, "node1") == {}


def test_a_match_block_that_drops_the_mark(lab):
    config = "/etc/ssh/sshd_config"
    add = f"cp {config} /tmp/kept && printf 'Match User *\\nAcceptEnv LANG\\n' >>{config}"
    with lab.changed("node1", add, f"cp /tmp/kept {config}"):
        assert list(doctor.faults(lab, "node1")) == ["ssh-mark"]


def test_no_root_ssh_between_nodes_unless_the_policy_does_without(lab):
    config = "/etc/ssh/sshd_config.d/00-no-root.conf"
    reread = "kill -HUP $(cat /run/sshd.pid)"
    with lab.changed(
        "node2", f"echo PermitRootLogin no >{config} && {reread}", f"rm {config} && {reread}"
    ):
        until(lambda: "denied" in lab.call("node1", "ssh node2 true").stderr)
        assert list(doctor.faults(lab, "node1")) == ["root-ssh"]
        with lab.policy("node1", "other_nodes: false"):
            assert doctor.faults(lab, "node1") == {}
    until(lambda: lab.call("node1", "ssh node2 true").returncode == 0)


def test_a_cron_file_with_no_cron_daemon(lab):
    lab.run("node1", "rm /run/jobreaper/sweep.json")
    assert doctor.faults(lab, "node1") == {"sweep": ["service cron start || service crond start"]}


def test_a_timer_whose_sweep_has_not_come_for_long(lab):
    """Ten minutes pass in a time namespace."""
    wants = "/etc/systemd/system/timers.target.wants"
    enable = f"mkdir -p /run/systemd/system {wants} && touch {wants}/jobreaper-sweep.timer"
    with lab.changed("node1", enable, f"rm -r /run/systemd/system {wants}/jobreaper*"):
        assert doctor.faults(lab, "node1") == {}
        later = lab.call("node1", "unshare --time --fork --boottime 601 jobreaper doctor")
    assert later.returncode == 1
    assert "no `sweep` has come to its end for 10m" in later.stdout


def test_a_full_spool(lab):
    with lab.full_spool("node1"):
        assert list(doctor.faults(lab, "node1")) == ["spool"]


def test_a_read_only_spool(lab):
    spool = "/var/spool/jobreaper"
    mount = f"mkdir -p {spool} && mount -t tmpfs -o mode=755 tmpfs {spool}"
    with lab.changed("node1", mount, f"umount {spool}"):
        doctor.found_and_mended(lab, "node1", f"mount -o remount,ro {spool}", "spool")


def test_a_broken_policy(lab):
    with lab.policy("node1", "mode: enforse"):
        found = doctor.faults(lab, "node1")
    assert found == {"policy": ["$EDITOR /etc/jobreaper/conf.d/test.yaml"]}


def test_a_node_that_is_not_wired(lab):
    assert list(doctor.faults(lab, "login")) == ["unwired"]


def test_a_node_that_does_not_answer_fails_the_call_but_hides_no_other(lab):
    done = lab.call("login", "jobreaper doctor -w node1,node9 --json")
    assert done.returncode == 1
    assert [(each["node"], "error" in each) for each in json.loads(done.stdout)] == [
        ("node1", False),
        ("node9", True),
    ]


def test_the_trial_job_is_reaped_from_an_admin_host(lab, grid):
    grid.await_wrapper("node1")
    found = doctor.trial(lab, "login", "-w node1")
    assert (found["is_fault"], found["problem"].partition(": ")[2]) == (False, "2 reaped")


def test_the_trial_finds_hooks_that_reap_nothing(lab, grid):
    grid.await_wrapper("node1")
    with lab.sabotaged("node1", "reaping/stages.py", "Stages.run = lambda *_, **__: []"):
        found = doctor.trial(lab, "node1")
    assert found["is_fault"]
    assert "left 2 of its two strays alive" in found["problem"]


@pytest.mark.parametrize("options", ["--queue nosuch.q", "--trial nobody-at-all"])
def test_a_trial_that_cannot_be_submitted_says_why(lab, options):
    done = lab.call("node1", f"jobreaper doctor --trial ana {options}")
    assert done.returncode != 0
    assert options.split()[1] in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


def test_the_trial_goes_on_until_the_execd_has_heard_of_the_wrapper(lab, grid):
    grid.await_wrapper("node1")
    grid.drop_configuration("node1")
    grid.await_wrapper("node1", wired=False)

    def trials():
        return lab.call("node1", "qacct -j jobreaper-trial").stdout.count("jobnumber")

    before = trials()
    asking = lab.start("node1", "jobreaper doctor --trial ana")
    until(lambda: trials() > before)
    lab.run("node1", "jobreaper install sge --queue all.q")
    assert "of ana: 2 reaped" in asking.stdout.read()
