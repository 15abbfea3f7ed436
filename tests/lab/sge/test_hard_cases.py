"""Old hosts, ids that come again, fork bombs, and the files that a job's owner controls."""

import fcntl
import json
import os
from contextlib import nullcontext

import pytest

from tests.lab.cluster import bystander, events
from tests.lab.old_kernel import old_host
from tests.support import until

CLAIMS = "/var/lib/jobreaper/claims"
SECRET = "not-for-her-eyes"
# The kernel counts an account's processes over the whole machine, other labs' too.
BOMBER_UID = 40000 + os.getpid() % 20000
BOMB = """#!/usr/bin/python3 -IS
import fcntl, os, random, resource, signal, sys, time
assert resource.getrlimit(resource.RLIMIT_NPROC)[1] in range(1, 201) and os.getuid()
end = time.monotonic() + 40
signal.signal(signal.SIGTERM, signal.SIG_IGN)
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
fcntl.flock(os.open(f"{sys.argv[1]}/bomb.lock", os.O_CREAT | os.O_RDWR, 0o644), fcntl.LOCK_EX)
os.nice(19)
while time.monotonic() < end:
    try:
        if not os.fork():
            os.setsid()
        elif random.random() < 0.5 and os.path.exists(f"{sys.argv[1]}/full"):
            os._exit(0)
    except BlockingIOError:
        open(f"{sys.argv[1]}/full", "a").close()
        time.sleep(0.05)
open(f"{sys.argv[1]}/expired", "a").close()
"""


def lose(lab, grid, job):
    (start,) = events(lab.records("node1", job)[-1], "start")
    (wrapper, _), (shepherd, _) = start["supervisors"]
    lab.run("node1", f"kill -STOP {wrapper}; kill -KILL {shepherd} {wrapper}")
    until(lambda: not grid.states(job))


@pytest.mark.parametrize(("v2_tree", "hidepid"), [(False, 2), (True, 1)], ids=["v1 only", "hybrid"])
def test_a_host_like_rhel_8(lab, grid, space, v2_tree, hidepid):
    with old_host(lab, "node1", v2_tree=v2_tree, hidepid=hidepid):
        assert lab.call("ana@node1", "cat /proc/1/stat").returncode == 1
        jobs = {
            name: grid.submit(space, f"strays leave {space}/{name}.s; {space.pause(name)}")
            for name in ("deleted", "lost")
        }
        own = space.script("own", f"strays leave {space}/own.s; {space.pause('own')}")
        run = lab.start("ana@node1", f"jobreaper run {own}")
        for name in (*jobs, "own"):
            space.reach(name)
        with bystander(lab, "ana@node1") as younger:
            for where in ("node1", "ana@node1"):
                listed = {each["pid"]: each for each in lab.processes(where, "-u ana")}
                live = {each["job"] for each in listed.values() if each["verdict"] == "live"}
                assert (live >= {*jobs.values()}, listed[younger.pid]["job"]) == (True, None)
                assert lab.processes(where, "--rogue") == []
                assert lab.records(where, jobs["lost"])[0]["state"] == "running"
            lab.run("node1", "jobreaper sweep")
            assert [space.strays(f"{name}.s") for name in (*jobs, "own")] == ["14 of 14"] * 3

            lose(lab, grid, jobs["lost"])
            for where in ("node1", "ana@node1"):
                assert {each["job"] for each in lab.processes(where, "--rogue")} == {jobs["lost"]}
            grid.delete(jobs["deleted"])
            space.proceed("own")
            lab.run("node1", "jobreaper sweep")
            grid.finish(jobs["deleted"])
            assert run.wait(60) == 0
        assert [space.strays(f"{name}.s") for name in (*jobs, "own")] == ["0 of 14"] * 3
        for where in ("node1", "ana@node1"):
            for job in jobs.values():
                record = lab.closed_record(where, job)
                assert bool(events(record, "start")[0]["tracking"]["cgroup"]) == v2_tree
                assert record["fates"]["stuck"] == 0 < record["fates"]["ended"]


@pytest.fixture(scope="module")
def bomber(lab):
    for host in ("node1", "login"):
        account = f"groupadd -g {BOMBER_UID} cleo && useradd -u {BOMBER_UID} -g cleo cleo"
        lab.run(host, f"{account} && install -d -o cleo /home/cleo")
    return "cleo"


@pytest.mark.parametrize("ender", ["the hook", "the hook of an old host", "her own run"])
def test_a_fork_bomb_at_its_process_limit(lab, grid, space, bomber, ender):
    limit, bomb = "prlimit --nproc=40", f"{space.script('bomb', BOMB)} {space}"
    is_old = ender == "the hook of an old host"
    with (
        old_host(lab, "node1", v2_tree=False, hidepid=0) if is_old else nullcontext(),
        bystander(lab, f"{bomber}@node1"),
    ):
        wait = space.pause().replace("touch ", ": >")  # it may be unable to fork
        if ender == "her own run":
            script = space.script("job", f"{bomb} & {wait}")
            run = lab.start(f"{bomber}@node1", f"{limit} jobreaper run {script}")
            space.reach("full")
            space.proceed()
            assert run.wait(60) == 0, run.communicate()
        else:
            job = grid.submit(space, f"{limit} {bomb} & {wait}", user=bomber)
            space.reach("full")
            grid.end(space, job, "qdel" if is_old else "normal end")
            assert lab.closed_record("node1", job)["fates"]["stuck"] == 0
        with space.outside("bomb.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # every part of it holds this
        assert not space.outside("expired").exists()


@pytest.fixture(scope="module")
def ssh(lab, grid):
    lab.install_ssh(["node1", "node2"])


def test_another_user_cannot_keep_her_logins_from_being_noted(lab, grid, space, ssh):
    lab.run("node2", f"rm -rf {CLAIMS}/2001; mkdir -m 700 /tmp/roots")
    lab.run("ben@node2", f"cd {CLAIMS}; mkdir -p 2001/full; ln -s /tmp/roots 2002; touch 7654321")
    lab.run("node2", "jobreaper sweep")
    assert lab.run("node2", f"stat -c %U:%F {CLAIMS}/200[12]") == "ana:directory\nben:directory"
    with bystander(lab, "ana@login", "ssh node2"):
        script = f"ssh node2 env -i /usr/local/bin/listener {space}/left --detach --save 0"
        grid.finish(grid.submit_parallel(space, script), attempts=None)
    assert space.listener("left").heard == ["TERM", "saved"]
    assert lab.run("node2", "stat -c %U /tmp/roots") == "root"
    assert lab.call("node2", f"ls {CLAIMS}/7654321").returncode != 0


def test_nothing_that_she_controls_holds_root_up_or_misleads_it(lab, grid, space, ssh):
    """Claims, her home, /dev/shm, scratch, and her files in the job's folder, all at once."""
    vault = "/tmp/vault"
    lab.run("node1", f"mkdir -m 700 {vault}; echo SSH_CONNECTION={SECRET} >{vault}/secret")
    look = f"find {vault} -printf '%p %U %m %s %C@\\n'"
    before = lab.run("node1", look)
    script = f"""#!/bin/bash
set -e
plant() {{
    ln -s {vault}/secret "$1"1; ln -s {vault} "$1"2; ln -s {vault}/new "$1"3
    mkfifo "$1"4; truncate -s 1T "$1"5; head -c 4096 /dev/urandom >"$1"6; mkdir "$1"7
}}
mkdir -p -m 700 {CLAIMS}/2001 ~/.jobreaper/jobs/$JOB_ID
boot=$(</proc/sys/kernel/random/boot_id)
plant {CLAIMS}/2001/${{boot}}_audit-1_1_
long={CLAIMS}/2001/${{boot}}_{":" * 150}_1_
echo SGE_JOB_SPOOL_DIR=$SGE_JOB_SPOOL_DIR >${{long}}1; : >${{long}}2
plant /dev/shm/planted; plant $JOB_SCRATCH/planted; plant ~/.jobreaper/jobs/$JOB_ID/planted
ln -s {vault}/new ~/.jobreaper/job-$JOB_ID.node1.txt
listener {space}/left --detach --save 0
find $SGE_JOB_SPOOL_DIR -writable -printf '%f\\n' | sort >{space}/writable
truncate -s 1T $SGE_JOB_SPOOL_DIR/trace
touch {space}/planted
exit 3
"""
    with lab.policy("node1", "scratch: /var/tmp\nremove_ipc: true"), bystander(lab, "ana@node1"):
        job = grid.submit(space, script)
        assert grid.finish(job)["exit_status"] == "3"
        record = lab.closed_record("node1", job)
        lab.run("node1", "jobreaper sweep")
    assert space.outside("planted").exists()
    assert space.outside("writable").read_text().split() == ["error", "exit_status", "trace"]
    assert (space.listener("left").heard, events(record, "fault")) == (["TERM", "saved"], [])
    report = f"/home/ana/.jobreaper/job-{job}.node1.txt"
    until(lambda: not lab.outside(report).is_symlink())
    until(lambda: lab.call("node1", f"test -e /var/tmp/sge-{job}").returncode)
    assert lab.run("node1", look) == before
    commands = f"cat {report}; jobreaper show {job}; jobreaper why {job}; jobreaper ps --evidence"
    told = lab.call("ana@node1", f"{{ {commands}; }} 2>&1").stdout + json.dumps(record)
    assert ("listener" in told, SECRET in told, "Traceback" in told) == (True, False, False)
    hers = lab.call("node1", f"jobreaper show {job} --spool /home/ana/.jobreaper")
    assert (hers.stderr.count("/planted"), SECRET in hers.stdout + hers.stderr) == (7, False)


def test_a_crowded_dev_shm_is_not_gone_through_and_allows_no_removal(lab, grid, space):
    """Her older file is hidden by the crowd at the job's start, so it would pass for the job's."""
    lab.run("ben@node1", "cd /dev/shm; seq -f crowd%g 5000 | xargs touch")
    lab.run("ana@node1", "touch /dev/shm/older")  # in the middle, whichever way it is listed
    crowd = "cd /dev/shm; seq -f crowd%g 10000 | xargs"
    with lab.policy("node1", "remove_ipc: true"), bystander(lab, "ana@node1"):
        with lab.changed("ben@node1", f"{crowd} touch", f"{crowd} rm"):
            hold = f"sleep 60 3>>/dev/shm/older & touch /dev/shm/older; {space.pause()}"
            job = grid.submit(space, f"setsid {space.script('hold', hold)}")
            space.reach("go")
            count = "from jobreaper.kernel import ipc; print(len(ipc.of_user(2002, 0)))"
            assert 0 < int(lab.run("node1", f"python -c '{count}'")) <= 4096
        grid.end(space, job, "normal end")
    (shared,) = events(lab.closed_record("node1", job), "shared")
    older = [each for each in shared["objects"] if each["name"] == "/dev/shm/older"]
    assert [(each["tie"], each["removed"]) for each in older] == [("held", False)]


def test_a_job_that_gets_the_id_and_group_id_of_a_lost_one(lab, grid, space):
    grid.set_global("gid_range", "65300-65300")
    until(lambda: "65300" in lab.run("ana@login", "qrsh -now n -q stock.q@node1 id -G"))

    def start(name):
        script = f"id -G >{space}/{name}.groups; listener {space}/{name} --detach --save 0"
        job = grid.submit(space, f"{script}; {space.pause(f'{name}.up')}")
        space.reach(f"{name}.up")
        assert "65300" in space.outside(f"{name}.groups").read_text()
        return job, space.listener(name)

    with lab.without_cgroup_tree("node1"):
        job, former = start("former")
        lose(lab, grid, job)
        spool = "/var/spool/gridengine/qmaster"
        # The execd too, or it would take most of a minute to find the new qmaster.
        pid_files = f"{spool}/qmaster.pid /var/spool/gridengine/execd/node1/execd.pid"
        for pid in lab.run("node1", f"cat {pid_files}").split():
            lab.run("node1", f"kill -KILL {pid}")
            until(lambda pid=pid: not lab.state_of("node1", pid))
        lab.run("node1", f"echo {int(job) - 1} >{spool}/jobseqnum; sge_qmaster >/dev/null 2>&1")
        until(lambda: lab.call("node1", "qstat").returncode == 0)
        lab.run("node1", "sge_execd >/dev/null 2>&1")
        again, later = start("later")
        assert again == job
        lab.call("node1", f"jobreaper sweep; jobreaper reap {job}")
        assert (later.alive, later.heard) == (True, [])
        space.proceed("later.up")
        until(lambda: not grid.states(job))
        until(lambda: lab.call("node1", "jobreaper sweep") and not former.alive)
    grid.set_global("gid_range", "65400-65500")
    assert former.heard == later.heard == ["TERM", "saved"]
    owners = [
        [each.pid in {found["pid"] for found in record["leftovers"]} for each in (former, later)]
        for record in lab.records("node1", job)
    ]
    assert owners == [[True, False], [False, True]]
