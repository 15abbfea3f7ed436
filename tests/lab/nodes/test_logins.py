"""Only the job's logins end, and wiring sshd harms no login."""

from contextlib import ExitStack

import pytest

from tests.lab.cluster import bystander, leftover
from tests.lab.wrong_signals import AS_ROOT, let_ana_become_root, sshd
from tests.support import until

SSH_FILES = (
    "cat /etc/pam.d/sshd; grep -r '' /etc/ssh/ssh_config* /etc/ssh/sshd_config* /etc/ssh/sshrc"
)


def untouched(listener):
    return (listener.alive, listener.heard) == (True, [])


@pytest.mark.parametrize("sshrc", [True, False], ids=["sshrc", "her own rc"])
def test_her_logins_her_tmux_and_her_other_job_get_no_signal(lab, grid, space, sshrc):
    with ExitStack() as stack:
        if not sshrc:
            stack.enter_context(lab.changed("ana@node2", "touch .ssh/rc", "rm .ssh/rc"))
        remote = "ssh node2 listener {}/{} --detach --save 0".format
        script = f"{remote(space, 'own')}; echo $SGE_JOB_SPOOL_DIR >{space}/mark; {space.pause()}"
        job = grid.submit_parallel(space, script)
        space.reach("go")
        other = grid.submit_parallel(space, f"{remote(space, 'other')}; {space.pause('other-go')}")
        space.reach("other-go")
        lab.run("ana@login", f"""ssh node2 "tmux -L {job} new -d 'listener {space}/tmux'" """)
        exported = f"SGE_JOB_SPOOL_DIR=$(cat {space}/mark) ssh -o SendEnv=SGE_JOB_SPOOL_DIR node2"
        stack.enter_context(bystander(lab, "ana@login", "ssh node2"))
        jumped = stack.enter_context(bystander(lab, "ana@login", "ssh -J node1 node2"))
        elsewhere = stack.enter_context(bystander(lab, "ana@login", exported))
        stack.enter_context(bystander(lab, "ben@node1", exported))
        space.listener("tmux").ready()
        grid.end(space, job, "qdel")

        assert space.listener("own").heard == ["TERM", "saved"]
        assert untouched(space.listener("other"))
        assert untouched(space.listener("tmux"))
        record = lab.closed_record("node2", job)
        assert leftover(record, jumped)["reason"] == "an ssh login that no job claims"
        assert leftover(record, elsewhere)["reason"] == "an ssh login from outside the job's nodes"
        assert record["fates"] == {"ended": 1, "spared": 2, "stuck": 0, "observed": 0}
    lab.run("node2", f"kill -KILL {space.listener('tmux').pid}")
    space.proceed("other-go")
    grid.finish(other)
    assert space.listener("other").heard == ["TERM", "saved"]


def test_a_control_master_of_the_jobs_own(lab, grid, space):
    ssh = f"ssh -o ControlMaster=auto -o ControlPersist=100 -S {space}/socket node2"
    script = f"{ssh} true; {ssh} strays leave {space}/strays"
    grid.finish(grid.submit_parallel(space, script))
    assert space.strays() == "0 of 14"


@pytest.mark.parametrize("her_own_session", [False, True])
def test_a_shared_login_ends_with_the_last_job_unless_she_uses_it_too(
    lab, grid, space, her_own_session
):
    ssh = f"ssh -S {space}/socket node2"
    lab.run("ana@node1", f"ssh -MNf -S {space}/socket node2 </dev/null >/dev/null 2>&1")
    jobs = {}
    for name in ("first", "second"):
        script = f"{ssh} listener {space}/{name}.log --detach --save 0; {space.pause(name)}"
        jobs[name] = grid.submit_parallel(space, script)
        space.reach(name)
    if her_own_session:
        lab.run("ana@node1", f"{ssh} listener {space}/hers --detach")
    first, second = (space.listener(f"{name}.log") for name in jobs)
    space.proceed("first")
    grid.finish(jobs["first"])
    assert untouched(first)
    assert untouched(second)
    space.proceed("second")
    grid.finish(jobs["second"])
    if her_own_session:
        assert all(map(untouched, (first, second, space.listener("hers"))))
        found = leftover(lab.closed_record("node2", jobs["second"]), second)
        assert found["reason"] == "an ssh login with a session of no job"
    else:
        assert first.heard == second.heard == ["TERM", "saved"]
    lab.run("ana@node1", f"{ssh} true && ssh -O exit -S {space}/socket node2")


@pytest.mark.parametrize("fault", ["Python hangs", "removed", "full disk"])
def test_logins_work_whatever_has_become_of_jobreaper(lab, grid, fault):
    state, python = "/var/lib/jobreaper", lab.run("node2", "realpath /usr/bin/python3")
    lab.write("node2", "/tmp/hang", "#!/bin/sh\nexec sleep 200\n", "755")
    breakage = {
        # Any use of the interpreter would hang, so a login that returns has made none.
        "Python hangs": lambda: lab.changed(
            "node2", f"mount -B /tmp/hang {python}", f"umount {python}"
        ),
        "removed": lambda: lab.changed(
            "node2",
            f"mount -t tmpfs tmpfs {state} && mount -t tmpfs tmpfs /usr/libexec/jobreaper",
            f"umount {state} /usr/libexec/jobreaper",
        ),
        "full disk": lambda: lab.changed(
            "node2", f"mount -t tmpfs -o nr_inodes=1 tmpfs {state}/claims", f"umount {state}/claims"
        ),
    }
    with breakage[fault](), lab.full_spool("node2"):
        done = lab.call("ana@login", "ssh node2 'cat; exit 3'", "through")
    assert (done.returncode, done.stdout, done.stderr) == (3, "through", "")


@pytest.mark.parametrize("sites_sshrc", [False, True])
def test_x11_scp_and_a_sites_sshrc_work_and_uninstall_restores(lab, grid, space, sites_sshrc):
    lab.run("login", "jobreaper uninstall ssh -w node3")
    if sites_sshrc:
        lab.write("node3", f"{space}/site", "", "666")
        lab.write("node3", "/etc/ssh/sshrc", f"#!/bin/sh\ncat >>{space}/site")
    before = lab.call("node3", SSH_FILES).stdout
    assert "jobreaper" not in before.replace(str(lab.folder), "")
    assert "would write /etc/pam.d/sshd" in lab.run("node3", "jobreaper install ssh --dry-run")
    assert lab.call("node3", SSH_FILES).stdout == before
    lab.install_ssh(["node3"])
    assert lab.run("node3", "jobreaper install ssh") == "Nothing to change."

    lab.run("ana@login", f"rm -f .Xauthority; echo text >/tmp/file; scp /tmp/file node3:{space}")
    assert space.outside("file").read_text() == "text\n"
    listed = lab.run("ana@login", "DISPLAY=:77 ssh -Y node3 'echo $DISPLAY; xauth list'")
    if sites_sshrc:
        assert space.outside("site").read_text().startswith("MIT-MAGIC-COOKIE-1 ")
    else:
        assert listed.split()[:3] == ["localhost:10.0", "node3/unix:10", "MIT-MAGIC-COOKIE-1"]

    lab.run("node3", "jobreaper uninstall ssh")
    assert lab.call("node3", SSH_FILES).stdout == before
    lab.run("node3", "rm -f /etc/ssh/sshrc")
    until(lambda: lab.call("login", "ssh node3 true").returncode == 0)
    lab.install_ssh(["node3"])


def test_an_sshd_whose_config_is_already_broken_is_not_told_to_read_it(lab, grid):
    lab.run("node3", "jobreaper uninstall ssh")
    until(lambda: lab.call("login", "ssh node3 true").returncode == 0)
    broken = "/etc/ssh/sshd_config.d/broken.conf"
    with lab.changed("node3", f"echo Nonsense yes >{broken}", f"rm {broken}"):
        done = lab.call("node3", "jobreaper install ssh")
        assert (done.returncode, "Nonsense" in done.stderr) == (1, True)
        lab.run("ana@login", "ssh node3 true")
    lab.install_ssh(["node3"])


def test_her_pam_environment_does_not_reach_the_root_hook(lab, grid, space):
    hook = "/usr/libexec/jobreaper/installed/pam_session"
    lab.write("node2", "/tmp/spy", f"#!/bin/sh\nenv >{space}/environment\n", "755")
    with (
        lab.changed("ben@node2", "echo HERS=1 >.pam_environment", "rm .pam_environment"),
        lab.changed("node2", f"mount -B /tmp/spy {hook}", f"umount {hook}"),
    ):
        assert lab.run("ben@login", "ssh node2 printenv HERS") == "1"
    seen = space.outside("environment").read_text()
    assert ("PAM_USER=ben" in seen, "HERS" in seen) == (True, False)


def test_a_session_that_joins_a_login_during_the_grace_is_spared(lab, grid, space):
    ssh = f"ssh -S {space}/socket node2"
    lab.run("ana@node1", f"ssh -MNf -S {space}/socket node2 </dev/null >/dev/null 2>&1")
    with lab.policy("node1", "stages: [{signal: TERM, wait: 1h}, {signal: KILL, wait: 5}]"):
        job = grid.submit_parallel(space, f"{ssh} listener {space}/slow --detach")
        slow = space.listener("slow").ready()
    until(lambda: slow.heard)
    lab.run("ana@node1", f"{ssh} listener {space}/detached --detach")
    lab.start("ana@node1", f"{ssh} listener {space}/attached")
    joined = [space.listener(name).ready() for name in ("detached", "attached")]
    lab.run("node2", f"kill -KILL {slow.pid}")
    grid.finish(job)  # it would wait an hour for them, had it taken them for its own
    assert all(map(untouched, joined))
    lab.run("ana@node1", f"ssh -O exit -S {space}/socket node2")


def test_a_login_with_a_session_that_was_not_noted_is_spared(lab, grid, space):
    ssh = f"ssh -S {space}/socket node2"
    lab.run("ana@node1", f"ssh -MNf -S {space}/socket node2 </dev/null >/dev/null 2>&1")
    with lab.changed("ana@node2", "touch .ssh/rc", "rm .ssh/rc"):
        lab.run("ana@node1", f"{ssh} listener {space}/hers --detach")
    grid.finish(grid.submit_parallel(space, f"{ssh} true"))
    assert untouched(space.listener("hers"))
    lab.run("ana@node1", f"ssh -O exit -S {space}/socket node2")


def test_a_login_is_reaped_although_another_job_has_restarted_sshd(lab, grid, space, request):
    daemon = sshd(lab, "node2")
    request.addfinalizer(daemon.restart)
    let_ana_become_root(lab, "node2")
    restart = f"{AS_ROOT['sudo']} {daemon.restart_script(space)}"
    grid.finish(grid.submit(lab.workspace(), restart, queue="all.q@node2"))
    assert "jobreaper-sge" in lab.run("node2", f"cat /proc/{daemon.pid}/cgroup")
    with bystander(lab, "ben@login", "ssh node2"):
        script = f"ssh node2 listener {space}/bens --detach --save 0; {space.pause()}"
        job = grid.submit_parallel(space, script, user="ben")
        space.reach("go")
        (row,) = (e for e in lab.processes("node2") if e["pid"] == space.listener("bens").pid)
        assert row["job"] == job
        grid.end(space, job, "normal end")
    assert space.listener("bens").heard == ["TERM", "saved"]


def test_logins_leave_no_cgroups_behind(lab, grid):
    for _ in range(3):
        lab.run("ben@login", "ssh node1 true")
    assert len(lab.run("node1", "ls -d /sys/fs/cgroup/system/jobreaper-login-*").split()) <= 2
