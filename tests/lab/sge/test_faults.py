"""Our faults put no queue in error, requeue no job, and leave none undeletable.

`Grid.finish` checks those three. Case 17 runs through this file.
"""

import pytest

from tests.lab.broken_python import FAULTS, broken_python
from tests.lab.cluster import events, leftover
from tests.patching import Patch
from tests.support import until

CRASH = "import os\ndef _crash(*_, **__):\n    os.kill(os.getpid(), 9)\n"
SABOTAGE = {
    "library cannot be imported": ("__init__.py", "raise ImportError('broken')"),
    "half the library cannot be imported": (
        "lifecycle/job_start.py",
        "raise SyntaxError('broken')",
    ),
    "start crashes": ("lifecycle/job_start.py", f"{CRASH}start = _crash"),
    "stages crash": ("reaping/stages.py", f"{CRASH}Stages._warn = _crash"),
    "stages raise": ("reaping/stages.py", "Stages._is_over = None"),
    "stages hang": (
        "lifecycle/job_start.py",
        "import sys\n_SLACK = -12.5\nif 'terminate' in sys.argv:\n"
        "    supervising = lambda job: time.sleep(999)",
    ),
}


def ends_and_can_be_deleted(grid, space):
    deleted = grid.submit(space, f"listener {space}/main")
    ended = grid.submit(space, "exit 4")
    space.listener("main").ready()
    grid.delete(deleted)
    accounting = grid.finish(ended)
    assert (accounting["failed"], accounting["exit_status"]) == ("0", "4")
    grid.finish(deleted)
    until(lambda: not space.listener("main").alive)
    return deleted


@pytest.mark.parametrize("fault", SABOTAGE)
def test_a_broken_hook(lab, grid, space, fault):
    with lab.sabotaged("node1", *SABOTAGE[fault]):
        ends_and_can_be_deleted(grid, space)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_python_that_cannot_start(lab, grid, space, fault):
    """One job began before the fault. The next after it has the wrapper again."""
    earlier = grid.submit(space, f"listener {space}/earlier")
    space.listener("earlier").ready()
    with broken_python(lab, "node1", fault):
        grid.delete(earlier)
        ends_and_can_be_deleted(grid, space)
        grid.finish(earlier)
    assert not space.listener("earlier").alive
    assert grid.shepherd_parent("node1") == "shepherd_cmd"


def test_python_is_not_tried_again_until_it_changes(lab, grid):
    def trials():
        assert grid.shepherd_parent("node1") == "shepherd_cmd"
        return lab.run("node1", "stat -c %y /run/jobreaper/python/list")

    first = trials()
    assert trials() == first
    lab.run("node1", f"touch {lab.venv}/pyvenv.cfg")
    assert trials() != first


def test_a_library_that_breaks_while_the_job_runs(lab, grid, space):
    job = grid.submit(space, f"listener {space}/main")
    space.listener("main").ready()
    with lab.sabotaged("node1", *SABOTAGE["library cannot be imported"]):
        grid.delete(job)
        grid.finish(job)
    assert not space.listener("main").alive


@pytest.mark.parametrize("module", ["schedulers/sge/folder.py", "schedulers/sge/helper.py"])
def test_a_job_is_ended_by_the_code_that_is_installed_by_then(lab, grid, space, module):
    """The wrapper has loaded the first of these, and not the second."""
    job = grid.submit(space, f"listener {space}/daemon --detach --save 0; {space.pause()}")
    space.reach("go")
    with lab.sabotaged("node1", module, "JobFolder.exit_status = lambda self: 77"):
        space.proceed()
        grid.finish(job)
    assert lab.closed_record("node1", job)["exit_status"] == 77
    assert space.listener("daemon").heard == ["TERM", "saved"]


def test_code_that_is_replaced_as_a_job_starts_is_not_taken_for_what_it_loaded(lab, grid, space):
    replace = f"cat {space}/new >/tmp/sabotaged.py"  # once the wrapper has read it
    module = "schedulers/sge/folder.py"
    new = Patch(lab.library, module, "JobFolder.exit_status = lambda self: 77", lab.folder)
    space.outside("new").write_text(new.text)
    with lab.sabotaged("node1", module, f"os.system({replace!r})"):
        job = grid.submit(space, "true")
        grid.finish(job)
    assert lab.closed_record("node1", job)["exit_status"] == 77


def test_show_says_when_a_job_got_no_warning(lab, grid, space):
    job = grid.submit(space, f"listener {space}/main")
    space.listener("main").ready()
    with lab.sabotaged("node1", "schedulers/sge/method.py", "raise MemoryError"):
        grid.delete(job)
        grid.finish(job)
    assert "terminate_method could not start" in lab.run("node1", f"jobreaper show {job}")


def test_a_full_spool_stops_no_reap(lab, grid, space):
    with lab.full_spool("node1"):
        job = ends_and_can_be_deleted(grid, space)
    assert space.listener("main").heard == ["TERM", "CONT"]
    assert "record_not_written" in [e["event"] for e in lab.log("node1") if e.get("job") == job]


@pytest.mark.parametrize("policy", ["mode: [", "stagez: 1"])
def test_a_broken_policy_is_logged_and_the_hooks_observe(lab, grid, space, policy):
    with lab.policy("node1", policy):
        job = ends_and_can_be_deleted(grid, space)
        assert lab.call("node1", "jobreaper list").returncode == 2
    assert space.listener("main").heard == []
    assert lab.closed_record("node1", job)["mode"] == "observe"
    (line,) = (e for e in lab.log("node1") if e.get("job") == job and e["level"] == "error")
    assert line["error"].startswith("/etc/jobreaper/conf.d/test.yaml:1: ")


def test_a_memory_limit_too_small_for_python(lab, grid, space):
    script = f"setsid sleep 200 & echo $! >{space}/pid; {space.pause()}"
    job = grid.submit(space, script, "-l h_vmem=8M")
    space.reach("go")
    lab.call("node1", f"qdel {job}")  # the execd may have seen the limit passed already
    grid.finish(job)
    assert lab.state_of("node1", space.outside("pid").read_text().strip()) == ""


@pytest.mark.parametrize("ending", ["normal end", "qdel"])
def test_a_job_with_a_terminal(lab, grid, space, ending):
    script = f"listener {space}/daemon --detach --save 0; tty; echo $JOB_ID >{space}/id"
    path = space.script("job", f"{script}; {space.pause()}; exit 3")
    qrsh = lab.start("ana@login", f"qrsh -now n -pty y -q all.q@node1 {path}")
    space.reach("go")
    job = space.outside("id").read_text().strip()
    grid.delete(job) if ending == "qdel" else space.proceed()
    grid.finish(job)
    assert qrsh.stdout.readline().startswith("/dev/pts/")
    assert ending == "qdel" or qrsh.wait(60) == 3
    assert space.listener("daemon").heard == ["TERM", "saved"]


@pytest.mark.parametrize("path", ["", "{space}"])
def test_the_jobs_environment_reaches_no_hook(lab, grid, space, path):
    trap = f"open('{space}/sprung', 'w')\nraise SystemExit(1)\n"
    for module in ("sitecustomize", "jobreaper", "json", "socket"):
        space.outside(f"{module}.py").write_text(trap)
    for program in ("python3", "kill"):
        space.script(program, f"/usr/bin/touch {space}/sprung")
    variables = f"PYTHONPATH={space},PYTHONHOME={space},PATH={path.format(space=space)}"
    script = f"exec /usr/local/bin/listener {space}/main --save 0"
    job = grid.submit(space, script, f"-wd {space} -v {variables}")
    space.listener("main").ready()
    grid.delete(job)
    grid.finish(job)
    assert space.listener("main").heard == ["TERM", "saved"]
    assert not space.outside("sprung").exists()


def test_a_jobs_argument_cannot_pose_as_a_line_of_its_config(lab, grid, space):
    script = space.script("job", f"listener {space}/daemon --detach --save 0")
    command = f"qsub -terse -q all.q@node1 -j y -o /dev/null {script} $'x\\nqueue=other\\njob_id=1'"
    job = lab.run("ana@login", command)
    grid.finish(job)
    assert lab.closed_record("node1", job)["queue"] == "all.q"


def test_a_cgroup_that_vanishes(lab, grid, space):
    job = grid.submit(space, f"listener {space}/daemon --detach --save 0; {space.pause()}")
    space.reach("go")
    until(lambda: events(lab.records("node1", job)[0], "snapshot"))
    cgroup = events(lab.records("node1", job)[0], "start")[0]["tracking"]["cgroup"]
    move = f"for pid in $(cat .{cgroup}/cgroup.procs); do echo $pid >system/cgroup.procs; done"
    lab.run("node1", f"cd /sys/fs/cgroup; {move}; rmdir .{cgroup}")
    space.proceed()
    grid.finish(job)
    found = leftover(lab.closed_record("node1", job), space.listener("daemon"))
    assert (found["evidence"], found["fate"]) == (["group", "tag"], "ended")


@pytest.mark.parametrize("home", ["full", "hung", "a link"])
def test_a_bad_home_holds_nothing_up(lab, grid, space, home):
    folder = "/home/ben/.jobreaper"
    change, undo = {
        "full": (
            f"mkdir {folder}; mount -t tmpfs -o nr_inodes=1 tmpfs {folder}",
            f"umount {folder}",
        ),
        "hung": (
            f"mkdir {folder}; hung-mount {folder} >{space}/pid",
            f"kill $(cat {space}/pid); umount -l {folder}",
        ),
        "a link": (f"ln -s /etc/jobreaper {folder}", "true"),
    }[home]
    with lab.changed("node1", change, f"{undo}; rm -d {folder}"):
        job = grid.submit(space, f"listener {space}/daemon --detach --save 0", user="ben")
        grid.finish(job)
        assert lab.closed_record("node1", job)["fates"]["ended"] == 1
        if home == "hung":  # the job is gone, and its report's writer still waits
            until(lambda: lab.call("node1", "ps -u ben -o pid=").stdout)
            lab.run("node1", f"kill $(cat {space}/pid)")
        # The writer is a fork of the end helper. A late one would make the folder anew.
        until(lambda: f"sge_{job}_" not in lab.run("node1", "ps -eww -o args="))
    until(lambda: not lab.call("node1", "ps -u ben -o pid=").stdout)
    assert "job-" not in lab.run("node1", "ls /etc/jobreaper")
