"""Installing as sites do: into an image, on nodes that lose /var, by a script and by Ansible."""

import json
import re
import shutil

import pytest

from tests.conftest import require
from tests.lab import doctor
from tests.lab.cluster import bystander
from tests.lab.sge.grid import Grid
from tests.lab.upgrade.releases import assert_reaped
from tests.support import REPOSITORY, until

ROOT = "/tmp/image/root"
WRITTEN = "/tmp/image/written"
TIMER = "/etc/systemd/system/timers.target.wants/jobreaper-sweep.timer"


@pytest.fixture
def in_image(lab):
    """Runs a command in a chroot on `login`, with no /proc, /sys or /dev but /dev/null."""
    make = f"""set -e; mkdir -p {ROOT} {WRITTEN} /tmp/image/work
        mount -t overlay overlay -o lowerdir=/,upperdir={WRITTEN},workdir=/tmp/image/work {ROOT}
        mount --bind {lab.venv} {ROOT}{lab.venv}
        mount -t tmpfs tmpfs {ROOT}/dev; cp -a /dev/null {ROOT}/dev; test ! -e {ROOT}/proc/self"""
    with lab.changed("login", make, f"umount -R {ROOT} && rm -r /tmp/image"):
        yield lambda command: lab.json("login", f"chroot {ROOT} {command}")


def boot_node2(lab):
    """It gets the image's /etc and /usr/libexec, and loses all that we had under /var."""
    lab.run("login", f"tar -C {WRITTEN} -cf /home/image.tar etc usr/libexec")
    lose = "rm -rf /var/{lib,spool}/jobreaper /etc/jobreaper-wiring /usr/libexec/jobreaper"
    until(lambda: lab.call("node2", lose).returncode == 0)  # a job's hook may be writing there
    lab.run("node2", "tar -C / --no-overwrite-dir -xf /home/image.tar")


def test_json_tells_what_changed_and_what_is_not_known(lab):
    def changed(command, where="node1"):
        return lab.json(where, f"jobreaper {command}")["changed"]

    planned = lab.json("node1", "jobreaper install ssh --dry-run")
    assert lab.json("login", "jobreaper install ssh --dry-run -w node1") == planned
    assert (planned["changed"], planned["dry_run"]) == (True, True)
    assert lab.json("node1", "jobreaper install ssh") == {**planned, "dry_run": False}
    assert (changed("install ssh"), changed("install ssh --dry-run")) == (False, False)
    until(lambda: lab.call("login", "ssh node1 true").returncode == 0)

    done = lab.call("login", "jobreaper uninstall ssh --json -w node1,node2,node9")
    found = [(each["changed"], bool(each["error"])) for each in json.loads(done.stdout)["nodes"]]
    assert (done.returncode, found) == (1, [(True, False), (False, False), (False, True)])
    assert changed("uninstall ssh") is False

    refused = lab.call("node1", "jobreaper install ssh --observe --json")
    assert (refused.returncode, json.loads(refused.stdout)["changed"]) == (2, False)
    with lab.changed("node2", "mkdir /etc/cron.d/jobreaper", "rmdir /etc/cron.d/jobreaper"):
        failed = lab.call("login", "jobreaper install ssh --json -w node2")
    assert (failed.returncode, json.loads(failed.stdout)["changed"]) == (1, None)


@pytest.mark.parametrize("target", ["ssh", "torque", "htcondor", "sge"])
def test_an_image_is_wired_once_and_unwired(lab, in_image, target):
    stand_in = lab.folder.parent / "scripts/htcondor"
    lab.run(
        "login",
        f"""cd {ROOT}; mkdir -p var/spool/torque/mom_priv etc/condor/config.d
        echo '$pbsserver node1' >var/spool/torque/mom_priv/config; cp -r {stand_in} opt
        ln -s /opt/htcondor/stand_in usr/local/bin/condor_config_val""",
    )
    assert in_image(f"jobreaper install {target}")["changed"]
    assert not in_image(f"jobreaper install {target}")["changed"]
    assert (
        lab.run("login", f"systemctl --root {ROOT} is-enabled jobreaper-sweep.timer") == "enabled"
    )
    lab.run("login", f"rm -r {ROOT}/var/lib/jobreaper")
    needs_var = f"grep -rlE '/var/lib/jobreaper/(hooks|htcondor.config)' {WRITTEN}/{{etc,var}}"
    assert lab.call("login", needs_var).stdout == ""
    assert in_image(f"jobreaper uninstall {target}")["changed"]
    assert lab.run("login", f"find {ROOT}/etc -name '*jobreaper*'") == ""


def test_a_chroot_with_the_build_hosts_proc_and_run_leaves_its_daemons_alone(lab, in_image):
    lab.run("login", f"mount --bind /proc {ROOT}/proc && mount --bind /run {ROOT}/run")
    with lab.changed("login", "mkdir -p /run/systemd/system", "rmdir /run/systemd/system"):
        (node,) = in_image("jobreaper install ssh")["nodes"]
    assert {change.split()[0] for change in node["changes"]} == {"write", "link", "make"}
    assert "SIGHUP" not in (lab.folder / "login/sshd.log").read_text()


def test_systemd_makes_the_folder_of_claims_at_boot(lab, in_image):
    in_image("jobreaper install ssh")
    rule = f"{ROOT}/etc/tmpfiles.d/jobreaper-claims.conf"
    lab.run("login", f"rm -r {ROOT}/var/lib/jobreaper")
    lab.run("login", f"systemd-tmpfiles --create --root {ROOT} {rule}")
    assert lab.run("login", f"cd {ROOT}/var/lib; stat -c %a jobreaper{{,/claims}}") == "755\n1733"


def test_a_node_that_boots_from_the_image_reaps_and_observes_as_wired(lab, in_image, space):
    grid = Grid(lab)
    grid.add_queue("test.q")
    for words in ("sge --observe", "sge --queue all.q", "ssh"):
        in_image(f"jobreaper install {words}")
    boot_node2(lab)
    lab.run("node2", "kill -HUP $(cat /run/sshd.pid)")
    until(lambda: lab.call("login", "JOBREAPER_SLURM_JOB=1 ssh node2 true").returncode == 0)
    lab.run("login", "jobreaper install sge --queue all.q -w node2")
    grid.await_wrapper("node2")
    boot_node2(lab)

    with bystander(lab, "ana@node2"):
        script = f"listener {space}/own --detach --save 0; ssh node2 listener {space}/ssh --detach"
        job = grid.submit(space, f"PATH=/usr/local/bin:$PATH; {script}", queue="all.q@node2")
        grid.finish(job)
        for name in ("own", "ssh"):
            assert_reaped(lab, "node2", job, space.listener(name))
        job = grid.submit(space, f"listener {space}/observed --detach", queue="test.q@node2")
        grid.finish(job)
    assert lab.closed_record("node2", job)["mode"] == "observe"
    assert "TERM" not in space.listener("observed").heard

    lab.run("node2", "rm -r /var/lib/jobreaper")
    doctor.make_sound(lab, "node2")
    assert not lab.json("node2", "jobreaper install ssh")["changed"]
    lab.run("node2", "jobreaper uninstall sge && jobreaper uninstall ssh")
    assert "jobreaper" not in grid.qconf("-sq all.q")
    lab.run("node2", f"test ! -L {TIMER} -a ! -e /etc/jobreaper-wiring")


def test_a_read_only_usr_leaves_the_hooks_under_var(lab):
    read_only = "mount -o remount,bind,ro /usr/libexec"
    command = f"unshare --mount sh -c '{read_only} && jobreaper install ssh'"
    with lab.changed("login", command, "jobreaper uninstall ssh"):
        assert "/var/lib/jobreaper/hooks/pam_session" in lab.run("login", "cat /etc/pam.d/sshd")
        lab.run(
            "login", "test -x /var/lib/jobreaper/hooks/pam_session -a ! -e /usr/libexec/jobreaper"
        )


def test_the_ansible_role_changes_nothing_the_second_time(lab, space):
    require(shutil.which("ansible-playbook"), "this needs ansible-core")
    shutil.copytree(REPOSITORY / "packaging/ansible", space.outside("roles"))
    page = (REPOSITORY / "docs/ansible.md").read_text()
    space.outside("site.yml").write_text(re.search(r"(?ms)^```yaml\n(.*?)^```", page)[1])
    space.outside("hosts").write_text(
        "[compute]\nnode1 ansible_python_interpreter=/usr/bin/python3"
    )

    def changes(options="", **variables):
        given = json.dumps({"jobreaper_scheduler": "sge", **variables})
        play = f"ansible-playbook -i hosts site.yml -e '{given}' {options} 2>&1 | cat"
        output = lab.run("login", f"cd {space}; LC_ALL=C.UTF-8 ANSIBLE_PIPELINING=1 {play}")
        recap = re.search(r"changed=(\d+) +unreachable=0 +failed=0", output)
        assert recap, output
        return int(recap[1])

    def wired():
        return json.loads(lab.call("node1", "jobreaper doctor --json").stdout)[0]["wired"]

    assert changes(jobreaper_queues=["all.q"])
    assert wired() == {"sge": {"all.q": "observe"}, "ssh": {}}
    assert changes(jobreaper_queues=["all.q"]) == 0
    assert changes("--check", jobreaper_mode="enforce") == 1
    assert wired()["sge"] == {"all.q": "observe"}
    assert changes(jobreaper_mode="absent", jobreaper_admin_host="login") == 1
    assert wired() == {}
