"""A job's scratch, shared memory and IPC."""

import pytest

from tests.lab.cluster import events
from tests.support import until

BASE = "/var/scratch"
SEGMENT = """#!/usr/bin/python3
import ctypes, os, signal, sys
libc = ctypes.CDLL(None)
print(libc.shmget(0, 1 << 20, 0o1600), file=open(sys.argv[1], "w"), flush=True)
if sys.argv[2:]:
    signal.pause()
"""


@pytest.fixture
def scratch(lab, grid):
    with lab.policy("node1", f"scratch: {BASE}"), lab.policy("node2", f"scratch: {BASE}"):
        yield


def contents(lab, node="node1"):
    return lab.call(
        node, f"cd {BASE} && find . -mindepth 1 -maxdepth 2 ! -name .jobreaper-trash"
    ).stdout.split()


def test_the_end_of_one_job_removes_its_scratch_alone(lab, grid, space, scratch):
    lab.run("ana@node1", f"mkdir {space}/outside; echo precious >{space}/outside/file")
    other = grid.submit(space, f"touch $JOB_SCRATCH/other; {space.pause('other')}")
    space.reach("other")
    deep = "import os\nfor _ in range(5000): os.mkdir('d'); os.chdir('d')"
    script = f"""cd $JOB_SCRATCH && stat -c '%U:%G %a' . >{space}/made
        ln -s {space}/outside folder; ln -s {space}/outside/file file
        ln -s {BASE}/sge-{other} sibling
        mkfifo fifo; mkdir -p closed/in; chmod 0 closed; python3 -c "{deep}"
        setsid sh -c 'trap "touch $PWD/saved && touch {space}/saved; exit" TERM
            {space.pause("saver")}' & until [ -e {space}/saver ]; do sleep 0.1; done"""
    grid.finish(grid.submit(space, script, "-v JOB_SCRATCH=/stale"))
    until(lambda: sorted(contents(lab)) == [f"./sge-{other}", f"./sge-{other}/other"])
    assert space.outside("made").read_text() == "ana:ana 700\n"
    assert (space.outside("saved").exists(), space.outside("outside/file").read_text()) == (
        True,
        "precious\n",
    )
    space.proceed("other")
    grid.finish(other)
    until(lambda: not contents(lab))


def test_a_mount_in_it_is_not_crossed_and_sweep_catches_up(lab, grid, space, scratch):
    lab.run("ana@node1", f"mkdir {space}/mounted; touch {space}/mounted/precious")
    job = grid.submit(space, f"mkdir $JOB_SCRATCH/mount; touch $JOB_SCRATCH/junk; {space.pause()}")
    space.reach("go")
    lab.run("node1", f"mount --bind {space}/mounted {BASE}/sge-{job}/mount")
    grid.end(space, job, "normal end")
    until(lambda: not lab.run("node1", f"find {BASE} -name junk -o -name sge-{job}"))
    age_links = "touch -hd '1 hour ago' /var/lib/jobreaper/scratch/*"
    assert "still in the trash" in lab.call("node1", f"{age_links}; jobreaper sweep").stdout
    assert space.outside("mounted/precious").exists()
    lab.run("node1", f"umount {BASE}/.jobreaper-trash/*/*/mount")
    assert (lab.run("node1", "jobreaper sweep"), contents(lab)) == ("removed 1 scratch folder", [])


def test_an_owner_who_races_the_removal_gets_nothing_else_removed(lab, grid, space, scratch):
    lab.run("node1", f"mkdir -m 755 {space}/roots; touch {space}/roots/precious")
    job = grid.submit(space, f"cd $JOB_SCRATCH; seq 2000 | xargs mkdir; {space.pause()}")
    space.reach("go")
    swap = f"""import os
os.chdir("{BASE}/sge-{job}"); open("{space}/racing", "w")
while not os.path.exists("{space}/stop"):
    for name in map(str, range(1, 2000, 7)):
        try: os.rmdir(name); os.symlink("{space}/roots", name); os.unlink(name); os.mkdir(name)
        except OSError: pass"""
    racer = lab.start("ana@node1", f"python3 -c '{swap}'")
    space.reach("racing")
    grid.end(space, job, "normal end")
    until(lambda: f"./sge-{job}" not in contents(lab))
    space.outside("stop").touch()
    racer.wait(60)
    catch_up = "touch -chd '1 hour ago' /var/lib/jobreaper/scratch/*; jobreaper sweep"
    until(lambda: lab.call("node1", catch_up) and not contents(lab))
    assert space.outside("roots/precious").exists()


def test_tasks_share_one_until_their_job_ends(lab, grid, space, scratch):
    write = space.script("write", "echo first >$JOB_SCRATCH/file")
    read = space.script("read", f"cat $JOB_SCRATCH/file >{space}/seen")
    script = f"qrsh -inherit node2 {write}; qrsh -inherit node2 {read}"
    grid.finish(grid.submit_parallel(space, script, "tight"), attempts=None)
    assert space.outside("seen").read_text() == "first\n"
    until(lambda: not contents(lab, "node2"))


def test_scratch_is_tmpdir_for_the_script_and_its_tasks(lab, grid, space):
    task = space.script("task", f"echo $TMPDIR >>{space}/seen; exit 3")
    script = f"echo $TMPDIR >{space}/seen; qrsh -inherit node2 {task}; echo $? >>{space}/seen"
    policy = f"scratch: {BASE}\nscratch_tmpdir: true"
    with lab.policy("node1", policy), lab.policy("node2", policy):
        job = grid.submit_parallel(space, script, "tight")
        grid.finish(job, attempts=None)
    assert space.outside("seen").read_text().split() == [f"{BASE}/sge-{job}"] * 2 + ["3"]
    assert not events(lab.closed_record("node1", job), "temporary")
    until(lambda: not contents(lab) and not contents(lab, "node2"))


def test_a_job_runs_on_where_no_scratch_can_be_made(lab, grid, space):
    with lab.policy("node1", f"scratch: {space}"):  # which anyone can write to
        job = grid.submit(space, 'test -z "$JOB_SCRATCH"')
        assert grid.finish(job)["exit_status"] == "0"
    assert "no scratch" in events(lab.closed_record("node1", job), "fault")[0]["error"]


def left(lab, job):
    found = events(lab.closed_record("node1", job), "shared")
    return {(each["kind"], each["name"]): each for event in found for each in event["objects"]}


@pytest.mark.parametrize("remove", [False, True])
def test_a_segment_is_the_job_s_that_made_it(lab, grid, space, remove):
    """Case 6."""
    program = space.script("segment", SEGMENT)
    with lab.policy("node1", f"remove_ipc: {remove}"):
        job = grid.submit(space, f"ipcmk -M 4096; {space.pause()}; exec {program} {space}/a")
        space.reach("go")
        other = grid.submit(space, f"exec {program} {space}/b stay")
        until(lambda: space.outside("b").exists() and space.outside("b").read_text())
        grid.end(space, job, "normal end")
    ours, theirs = (space.outside(name).read_text().strip() for name in "ab")
    (untied,) = (name for (_, name), each in left(lab, job).items() if not each["tie"])
    assert left(lab, job)["shm", ours] == {
        "kind": "shm",
        "name": ours,
        "size": 1 << 20,
        "tie": "creator",
        "removed": remove,
    }
    assert ("shm", theirs) not in left(lab, job)
    present = set(lab.run("node1", "awk 'NR > 1 {print $2}' /proc/sysvipc/shm").split())
    assert present == {untied, theirs, *[ours] * (not remove)}
    assert f"shm {ours}" in lab.run("node1", f"jobreaper show {job}")
    grid.delete(other)
    grid.finish(other)
    lab.run("node1", "ipcrm --all")


def test_files_semaphores_and_queues(lab, grid, space):
    """Case 7, and removal only of what nothing else uses."""
    holder = f"""#!/usr/bin/python3
import ctypes, os, signal, struct, sys
name = sys.argv[1]
held = open(f"/dev/shm/{{name}}", "w"); held.write("x" * 5000); held.flush()
libc = ctypes.CDLL(None)
if name == "deaf":
    libc.semop(libc.semget(0, 2, 0o1600), struct.pack("Hhh", 0, 1, 0), 1)
    libc.msgsnd(libc.msgget(0, 0o1600), struct.pack("l4s", 1, b"ping"), 4, 0)
tidy_up = lambda *_: (os.unlink(held.name), os._exit(0))
signal.signal(15, tidy_up if name == "tidy" else signal.SIG_IGN)
open(f"{space}/{{name}}", "w")
while True: signal.pause()
"""
    program = space.script("holder", holder)
    with lab.policy("node1", "remove_ipc: true"):
        job = grid.submit(space, f"for name in tidy deaf in-use; do {program} $name & done; wait")
        for name in ("tidy", "deaf", "in-use"):
            space.reach(name)
        lab.run("ana@node1", f"listener {space}/reader --detach 5</dev/shm/in-use")
        grid.delete(job)
        grid.finish(job)
    fates = {
        key[1] if key[0] == "file" else key[0]: (e["size"], e["tie"], e["removed"])
        for key, e in left(lab, job).items()
    }
    assert fates == {
        "/dev/shm/deaf": (5000, "held", True),
        "/dev/shm/in-use": (5000, "held", False),
        "sem": (2, "last user", True),
        "msg": (4, "last user", True),
    }
    assert lab.run("node1", "ls /dev/shm; tail -qn +2 /proc/sysvipc/*") == "in-use"
    assert (space.listener("reader").alive, space.listener("reader").heard) == (True, [])


@pytest.mark.parametrize("maker", ["an earlier job", "a running job"])
def test_a_file_that_another_job_may_have_made_stays(lab, grid, space, maker):
    with lab.policy("node1", "remove_ipc: true"):
        if maker == "an earlier job":
            grid.finish(grid.submit(space, "touch /dev/shm/index"))
        script = f"{space.pause()}; exec 5>>/dev/shm/index; echo more >&5; {space.pause('held')}"
        job = grid.submit(space, script)
        space.reach("go")
        if maker == "a running job":
            other = grid.submit(space, f"touch /dev/shm/index; {space.pause('other')}")
            space.reach("other")
        space.proceed("go")
        space.reach("held")
        grid.delete(job)
        grid.finish(job)
        found = left(lab, job)["file", "/dev/shm/index"]
        if maker == "a running job":
            space.proceed("other")
            grid.finish(other)
    assert (found["tie"], found["removed"]) == ("held", False)
    assert lab.run("node1", "cat /dev/shm/index; rm /dev/shm/index") == "more"
