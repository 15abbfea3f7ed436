"""What a job leaves besides processes: real squashfuse mounts, and files in the common folders."""

import os

import pytest

from tests.lab.cluster import bystander, events
from tests.lab.slurm.partition import NODES
from tests.lab.slurm.test_upkeep import without_hook
from tests.support import until

# Makes and holds one of each kind, with names that begin as it is told.
HOLDER = """#!/usr/bin/python3
import os, signal, socket, sys
top, ready = sys.argv[1:]
os.makedirs(f"{top}-folder/inner")
held = [open(path, "w") for path in (f"{top}-folder/inner/data", f"{top}-file")]
for file in held:
    print("x" * 999, file=file, flush=True)
os.symlink(os.path.dirname(ready), f"{top}-folder/link")
with open(f"{top}.lock", "w") as lock:
    print(os.getpid(), file=lock)
server = socket.socket(socket.AF_UNIX)
server.bind(f"{top}-socket")
open(ready, "w").close()
signal.pause()
"""


@pytest.fixture(scope="module", autouse=True)
def node(lab, slurm):
    own = ["/tmp", "/var/tmp", "/dev/shm", "/dev/fuse"]
    devices = lab.run("node1", f"stat -c %d {' '.join(own)}").split()
    assert {str(os.stat(each).st_dev) for each in own}.isdisjoint(devices), "they are the machine's"
    lab.run("node1", "chmod 666 /dev/fuse; mkdir /run/content; echo hello >/run/content/file")
    lab.run("node1", "mksquashfs /run/content /run/image -no-progress -processors 1")
    with bystander(lab, "ana@node1"), lab.patient("node1", "residue/mounts.py"):
        yield


@pytest.fixture(autouse=True)
def tidy(lab, node):
    yield
    lab.run("node1", "findmnt -nlt fuse,fuse.squashfuse -o TARGET | xargs -rd'\\n' umount -lc")
    lab.run("node1", "find /tmp /var/tmp /dev/shm -mindepth 1 -user ana -delete")
    lab.run("node1", "rm -rf /var/tmp/.jobreaper-trash")


def mount(space, name, *, deaf=True):
    """A server that is deaf to TERM never unmounts by itself."""
    blocked = "--block-signal=TERM" if deaf else ""
    point = f"'{space}/{name}'"
    return f"""mkdir {point}
        (setsid env {blocked} squashfuse -f /run/image {point} >/dev/null 2>&1 &
        echo $! >{point}.pid); until [ -e {point}/file ]; do sleep 0.1; done
    """


def kill_server(space, name):
    point = f"'{space}/{name}'"
    return f"kill -KILL $(cat {point}.pid); while stat -f {point} >/dev/null; do sleep 0.1; done\n"


def mounted(lab):
    listed = lab.call("node1", "findmnt -nlt fuse.squashfuse -o TARGET").stdout
    return {line.rpartition("/")[2] for line in listed.splitlines()}


def mounts(lab, job):
    found = (m for e in events(lab.closed_record("node1", job), "mounts") for m in e["mounts"])
    return {m["path"].rpartition("/")[2]: (bool(m["tie"]), m["fate"]) for m in found}


def objects(lab, job, kind):
    found = (o for e in events(lab.closed_record("node1", job), kind) for o in e["objects"])
    return {each["name"]: each for each in found}


def hers(lab):
    """With the folders that are still being emptied."""
    find = "find /tmp /var/tmp /dev/shm -mindepth 1 -maxdepth 1 -user ana -o -name '.jobreaper-*.*'"
    return set(lab.run("node1", find).split())


def end(slurm, space, job, gate="go"):
    space.proceed(gate)
    assert slurm.finish(job) == "COMPLETED"


def test_a_jobs_mounts_are_detached_and_a_logins_stay(lab, slurm, space):
    lab.run("ana@node1", mount(space, "older") + kill_server(space, "older"))
    script = mount(space, "deaf one") + mount(space, "polite", deaf=False) + mount(space, "died")
    job = slurm.start(space, script)
    lab.call("node1", "jobreaper sweep")  # which adds the job's processes to its record
    lab.run("ana@node1", kill_server(space, "died") + mount(space, "login"))
    session = space.script("session", mount(space, "logged out") + kill_server(space, "logged out"))
    lab.run("ana@login", f"ssh node1 {session}")
    end(slurm, space, job)
    lab.call("node1", "jobreaper sweep")
    assert mounts(lab, job) == {
        "deaf one": (True, "detached"),
        "polite": (True, "unmounted"),
        "died": (True, "detached"),
        "logged out": (False, "dead"),
    }
    assert mounted(lab) == {"older", "login", "logged out"}
    assert lab.run("ana@node1", f"cat {space}/login/file") == "hello"
    assert f"{space}/deaf one" in lab.run("node1", f"jobreaper show {job}")


def test_another_jobs_dead_mount_waits_for_that_job(lab, slurm, space):
    job = slurm.start(space, "true")
    other = slurm.submit(space, mount(space, "others") + space.pause("other"))
    space.reach("other")
    lab.call("node1", "jobreaper sweep")
    lab.run("ana@node1", kill_server(space, "others"))
    end(slurm, space, job)
    lab.call("node1", "jobreaper sweep")
    assert (mounts(lab, job), mounted(lab)) == ({"others": (False, "dead")}, {"others"})
    end(slurm, space, other, "other")
    assert mounted(lab) == set()


def test_slurm_kills_the_server_and_other_mounts_hang(lab, slurm, space):
    server = f"env --block-signal=TERM squashfuse -f /run/image {space}/killed"
    ready = f"until [ -e {space}/killed/file ]; do sleep 0.1; done"
    job = slurm.start(space, f"mkdir {space}/killed; {server} & {ready}")
    lab.run("ana@node1", mount(space, "stopped") + f"kill -STOP $(cat {space}/stopped.pid)")
    hung = [
        lab.run("node1", f"mkdir {each}/hung; hung-mount {each}/hung")
        for each in ("/tmp", "/dev/shm")
    ]
    slurm.cancel(job)
    assert slurm.finish(job) == "CANCELLED"
    assert (mounts(lab, job), mounted(lab)) == ({"killed": (True, "detached")}, {"stopped"})
    lab.run("node1", f"kill -KILL {' '.join(hung)} $(cat {space}/stopped.pid)")


def test_her_own_run_detaches_where_the_kernel_names_no_server(lab, space):
    hidden = "_real = servers\ndef servers(processes): return {p: set() for p in _real(processes)}"
    lab.run("ana@node1", mount(space, "older"))
    script = space.script("job", mount(space, "own"))
    with lab.sabotaged("node1", "kernel/fuse.py", hidden):
        lab.run("ana@node1", f"echo $$ >{space}/run; exec jobreaper run -- {script}")
    label = f"run-{space.outside('run').read_text().strip()}"
    (event,) = events(lab.records("ana@node1", label)[-1], "mounts")
    assert [(each["tie"], each["fate"]) for each in event["mounts"]] == [("command", "detached")]
    assert mounted(lab) == {"older"}


def test_a_spared_servers_mount_stays_until_sweep_reaps_it(lab, slurm, space):
    with lab.policy("node1", "spare: {images: {program: squashfuse, max_age: 1h}}"):
        job = slurm.start(space, mount(space, "spared"))
        end(slurm, space, job)
        lab.call("node1", "jobreaper sweep")
        assert mounts(lab, job) == {"spared": (True, "served")}
        assert lab.run("ana@node1", f"cat {space}/spared/file") == "hello"
    assert "1 mount detached" in lab.call("node1", "jobreaper sweep").stdout
    assert (mounts(lab, job), mounted(lab)) == ({"spared": (True, "detached")}, set())


def test_a_spared_process_keeps_its_mount_until_it_exits(lab, slurm, space):
    daemon = f"(setsid tail -f {space}/used/file >/dev/null 2>&1 & echo $! >{space}/pid)"
    ready = f"until grep -qx tail /proc/$(cat {space}/pid)/comm; do sleep 0.1; done"
    with lab.policy("node1", "spare: {followers: {program: tail, max_age: 1h}}"):
        job = slurm.start(space, f"{mount(space, 'used', deaf=False)}{daemon}; {ready}")
        end(slurm, space, job)
        lab.call("node1", "jobreaper sweep")
        assert lab.run("ana@node1", f"cat {space}/used/file") == "hello"
        lab.run("node1", f"kill -KILL $(cat {space}/pid)")
        lab.call("node1", "jobreaper sweep")
    assert (mounts(lab, job), mounted(lab)) == ({"used": (True, "unmounted")}, set())


def hold(space, top):
    ready = f"{space}/ready-{top.replace('/', '-')}"
    return f"""(setsid {space.script("holder", HOLDER)} {top} {ready} >/dev/null 2>&1 &)
        until [ -e {ready} ]; do sleep 0.1; done
    """


def test_observe_mode_detaches_and_removes_nothing(lab, slurm, space):
    with lab.policy("node1", "mode: observe\nremove_tmp: true"):
        script = mount(space, "died") + "exec 5>/tmp/held"
        job = slurm.start(
            space, f"{script}; (setsid sleep 60 >/dev/null 2>&1 & echo $! >{space}/pid)"
        )
        lab.call("node1", "jobreaper sweep")
        lab.run("ana@node1", kill_server(space, "died"))
        end(slurm, space, job)
        lab.call("node1", "jobreaper sweep")
    assert (mounts(lab, job), mounted(lab)) == ({"died": (True, "dead")}, {"died"})
    assert not objects(lab, job, "temporary")["/tmp/held"]["removed"]
    lab.run("node1", f"test -e /tmp/held && kill $(cat {space}/pid)")


@pytest.mark.parametrize("remove", [False, True])
def test_files_are_recorded_and_removed_only_if_asked_tied_and_unused(lab, slurm, space, remove):
    lab.run("ana@node1", f"touch /tmp/older {space}/precious")
    tops = ("/tmp/a", "/var/tmp/b", "/dev/shm/c")
    script = "exec 5>>/tmp/older; touch /tmp/untied\n" + "".join(hold(space, top) for top in tops)
    with lab.policy("node1", f"remove_tmp: {remove}\nremove_ipc: {remove}"):
        job = slurm.start(space, script)
        reader = f"listener {space}/reader --detach 5</var/tmp/b-folder/inner/data 6>/tmp/logins"
        lab.run("ana@node1", reader)
        end(slurm, space, job)
    found = {**objects(lab, job, "temporary"), **objects(lab, job, "shared")}
    kinds = {"-folder": "folder", "-file": "file", "-socket": "socket", ".lock": "file"}
    made = {top + suffix: kind for top in tops for suffix, kind in kinds.items()}
    kinds = {name: each["kind"] for name, each in found.items()}
    assert kinds == {**made, "/tmp/older": "file", "/tmp/untied": "file"}
    assert {name for name in found if not found[name]["tie"]} == {"/tmp/untied", "/dev/shm/c.lock"}
    assert found["/dev/shm/c-folder"]["size"] == found["/tmp/a-file"]["size"] == 1000
    gone = made.keys() - {"/var/tmp/b-folder", "/dev/shm/c.lock"} if remove else set()
    assert {name for name, each in found.items() if each["removed"]} == gone
    until(lambda: hers(lab) == {*found, "/tmp/logins"} - gone)
    assert space.outside("precious").exists()
    lab.run("node1", f"kill -KILL {space.listener('reader').pid}")


def test_sweep_clears_a_lost_jobs_mounts_and_files_as_its_epilog_would(lab, slurm, space):
    with lab.policy("node1", "remove_tmp: true\nremove_ipc: true\nscratch: /var/tmp"):
        script = mount(space, "deaf") + hold(space, "/tmp/a") + hold(space, "/dev/shm/c")
        job = slurm.start(space, script)
        lab.run("ana@node1", mount(space, "login") + "touch /tmp/logins")
        with without_hook(lab):
            end(slurm, space, job)
        assert mounted(lab) == {"deaf", "login"}
        assert "1 mount detached" in lab.run("node1", "jobreaper sweep")
    assert (mounts(lab, job), mounted(lab)) == ({"deaf": (True, "detached")}, {"login"})
    until(lambda: hers(lab) == {"/tmp/logins", "/dev/shm/c.lock"})


def test_a_spared_processs_files_go_when_sweep_reaps_it(lab, slurm, space):
    with lab.policy("node1", "remove_tmp: true\nspare: {kept: {program: holder, max_age: 1h}}"):
        end(slurm, space, slurm.start(space, hold(space, "/tmp/a")))
        lab.run("ana@node1", "touch /tmp/logins")
        lab.run("node1", "jobreaper sweep")
        assert len(hers(lab)) == 5
    with lab.policy("node1", "remove_tmp: true"):
        lab.run("node1", "jobreaper sweep")
    until(lambda: hers(lab) == {"/tmp/logins"})


def test_files_that_a_broken_policy_kept_go_once_it_is_mended(lab, slurm, space):
    lab.run("ana@node1", "touch /tmp/older")
    script = "exec 5>>/tmp/older\n" + "".join(hold(space, f"/tmp/{top}") for top in "abc")
    with lab.policy("node1", "mode: ["):
        end(slurm, space, slurm.start(space, script))
    lab.run("ana@node1", "kill $(cat /tmp/b.lock /tmp/c.lock)")
    lab.run("ana@node1", "echo later | tee /tmp/c-file /tmp/c-folder/inner/data")
    assert len(hers(lab)) == 13
    with lab.policy("node1", "remove_tmp: true"):
        lab.run("node1", "jobreaper sweep")
    until(lambda: hers(lab) == {"/tmp/older", "/tmp/c-file", "/tmp/c-folder"})


def test_what_another_running_job_made_and_holds_is_not_listed(lab, slurm, space):
    job = slurm.start(space, "mkdir /dev/shm/own")
    script = hold(space, "/dev/shm/x") + hold(space, "/tmp/x") + space.pause("other")
    other = slurm.submit(space, f"{script}", "-w node1")
    space.reach("other")
    end(slurm, space, job)
    listed = {*objects(lab, job, "shared"), *objects(lab, job, "temporary")}
    assert listed == {"/dev/shm/own", "/dev/shm/x.lock"}
    end(slurm, space, other, "other")


def test_scratch_is_tmpdir_reaches_ssh_and_goes_despite_a_users_trash(lab, slurm, space):
    lab.run("ana@node1", f"ln -s {space} /var/tmp/.jobreaper-trash")
    script = (
        f"mktemp >{space}/made; ssh node1 'touch $JOB_SCRATCH/x; ls -d $JOB_SCRATCH/x' >{space}/ssh"
    )
    with lab.policy("node1", "scratch: /var/tmp\nscratch_tmpdir: true"):
        job = slurm.start(space, script)
        end(slurm, space, job)
    folder = f"/var/tmp/slurm-{job}"
    assert space.outside("made").read_text().startswith(f"{folder}/tmp.")
    assert space.outside("ssh").read_text() == f"{folder}/x\n"
    assert folder not in objects(lab, job, "temporary")
    until(lambda: lab.run("node1", "find /var/tmp -user ana") == "/var/tmp/.jobreaper-trash")


def test_a_jobs_logins_get_tmpdir_where_its_scratch_is(lab, slurm, space):
    shells = "cat /etc/bash.bashrc /etc/profile.d/*"
    stock, policy = lab.run("node2", shells), "scratch: /var/tmp\nscratch_tmpdir: true"
    tell = space.script("tell", 'echo "$JOB_SCRATCH" "$(dirname "$(mktemp -u)")"')
    logins = f"ssh node1 {tell}; ssh node2 {tell}; echo {tell} | ssh -T node2 | tail -n 1"

    def told(script, options):
        job = slurm.submit(space, script, options)
        assert slurm.finish(job) == "COMPLETED"
        said = space.outside(f"out-{job}").read_text()
        return said.replace(f"/var/tmp/slurm-{job}", "own").splitlines()

    with lab.policy("node1", policy), lab.policy("node2", policy):
        assert "may get no TMPDIR" in lab.call("node2", "jobreaper doctor").stdout
        lab.install_ssh(NODES)
        assert "TMPDIR" not in lab.call("node2", "jobreaper doctor").stdout
        assert told(f"srun true; {logins}", "-N 2") == ["own own"] * 3
        assert told(logins, "-w node1") == ["own own", "own /tmp", "own /tmp"]
        assert lab.run("ana@login", f"ssh node1 {tell}") == "/tmp"
    lab.install_ssh(NODES)
    assert lab.run("node2", shells) == stock
