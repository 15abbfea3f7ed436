"""`jobreaper run` and `demo` on a host with no scheduler, and the kernel's odd cases."""

import os
import pty
import shlex
import signal
from contextlib import nullcontext

import pytest

from tests.lab.cluster import POLICY, QUICK_POLICY, bystander, events, leftover
from tests.support import until

as_both = pytest.mark.parametrize("user", ["root", "ana"])


@pytest.fixture(scope="module")
def lab(bare_lab):
    bare_lab.write("node1", POLICY, QUICK_POLICY)
    return bare_lab


@pytest.fixture(autouse=True)
def logins(lab):
    with bystander(lab, "ana@node1"), bystander(lab, "node1"):
        yield


def start(lab, space, user, script, options=""):
    """Returns once the script has run; the job then waits for `space.proceed()`."""
    path = space.script("job", f"{script}\n{space.pause()}")
    job = lab.start(
        f"{user}@node1", f"echo $$ >{space}/run; exec jobreaper run {options} -- {path}"
    )
    space.reach("go")
    return job


def record_of(lab, space, user):
    return lab.records(f"{user}@node1", f"run-{space.outside('run').read_text().strip()}")[-1]


@pytest.mark.parametrize("ending", ["normal end", "TERM"])
@pytest.mark.parametrize(("user", "cgroups"), [("root", True), ("root", False), ("ana", True)])
def test_no_stray_survives(lab, space, user, cgroups, ending):
    with nullcontext() if cgroups else lab.without_cgroup_tree("node1"):
        job = start(lab, space, user, f"strays leave {space}/strays")
        assert space.strays() == "14 of 14"
        with bystander(lab, f"{user}@node1"):  # younger than the job
            space.proceed() if ending == "normal end" else lab.run("node1", f"kill $(<{space}/run)")
            assert job.wait(60) == (0 if ending == "normal end" else 143)
    assert space.strays() == "0 of 14"
    assert record_of(lab, space, user)["fates"]["stuck"] == 0


@as_both
@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("true", 0),
        ("sh -c 'exit 42'", 42),
        ("sh -c 'kill -9 $$'", 137),
        ("nothing", 127),
        ("/", 126),
    ],
)
def test_it_returns_the_commands_status(lab, user, command, status):
    assert lab.call(f"{user}@node1", f"jobreaper run -- {command}").returncode == status


def test_the_command_runs_as_it_would_without_us(lab):
    look = "sh -c 'cat; env | grep -v ^_=; grep -E ^Sig[BI] /proc/self/status; ls /proc/$$/fd'"
    plain = lab.run("ana@node1", f"nohup {look} 7</dev/null", "input")
    assert lab.run("ana@node1", f"nohup jobreaper run {look} 7</dev/null", "input") == plain


def test_a_signal_that_the_calling_shell_ignores_stays_ignored(lab):
    look = "grep ^SigIgn /proc/self/status"
    plain, ours = lab.run("ana@node1", f"trap '' PIPE XFSZ; {look}; jobreaper run {look}; :").split(
        "\n"
    )[:2]
    assert ours == plain and int(plain.split()[1], 16) & 1 << signal.SIGPIPE - 1


@pytest.mark.parametrize(("content", "status"), [(b"exit $1", 7), (b"\x7fELF\0\0", 126)])
def test_a_file_with_no_first_line_is_a_shell_script_if_it_is_text(lab, space, content, status):
    space.outside("bare").write_bytes(content)
    space.outside("bare").chmod(0o755)
    assert lab.call("ana@node1", f"PATH={space}:$PATH jobreaper run bare 7").returncode == status


@pytest.mark.parametrize("name", ["XCPU", "ALRM", "PIPE", "RTMIN"])
def test_no_signal_that_can_be_caught_ends_run_alone(lab, space, name):
    job = start(lab, space, "ana", f"ulimit -c 0; listener {space}/stray --detach --save 0")
    lab.run("node1", f"kill -{name} $(<{space}/run)")
    assert job.wait(60) == 128 + getattr(signal, f"SIG{name}")
    assert space.listener("stray").heard == ["TERM", "saved"]


def test_nor_does_one_end_the_commands_parent(lab):
    script = "kill -ALRM $PPID; kill -XCPU $PPID; exit 7"
    assert lab.call("ana@node1", f"jobreaper run sh -c '{script}'").returncode == 7


def test_a_job_may_lift_the_limit_on_locks_and_keeps_its_tag(lab, space):
    stray = f"listener {space}/stray --detach --save 0"
    job = start(lab, space, "ana", f'bash -ec "ulimit -x unlimited; {stray}" || exit')
    stray = space.listener("stray").ready()
    space.proceed()
    assert job.wait(60) == 0
    assert "tag" in leftover(record_of(lab, space, "ana"), stray)["evidence"]


def test_ctrl_c_is_the_commands_own_affair(lab, space):
    terminal, line = pty.openpty()
    command = f"exec setsid -cw jobreaper run listener {space}/main --save 0"
    job = lab.start("ana@node1", command, stdin=line)
    main = space.listener("main").ready()
    os.write(terminal, b"\x03")
    until(lambda: main.heard)
    lab.run("node1", f"kill -USR1 {main.pid}")
    until(lambda: "USR1" in main.heard)
    lab.run("node1", f"kill {main.pid}")
    assert (job.wait(60), main.heard) == (0, ["INT", "USR1", "TERM", "saved"])
    os.close(terminal)
    os.close(line)


def test_what_a_worker_starts_to_save_its_work_is_left_to_finish(lab, space):
    worker = f"trap 'sleep 0.5 && touch {space}/saved; exit' TERM; {space.pause('idle')}"
    job = start(lab, space, "ana", f"setsid {space.script('worker', worker)} &")
    space.reach("idle")
    space.proceed()
    job.wait(60)
    assert space.outside("saved").exists()


def test_orphans_of_an_elder_child_are_not_the_jobs(lab, space):
    elder = f"({space.pause('elder')}; listener {space}/orphan --detach) &"
    job = lab.start("ana@node1", f"{elder} exec jobreaper run {space.script('job', space.pause())}")
    space.reach("go")
    space.proceed("elder")
    orphan = space.listener("orphan").ready()
    space.proceed()
    job.wait(60)
    assert (orphan.alive, orphan.heard) == (True, [])


@as_both
def test_a_job_inside_a_job_ends_alone(lab, space, user):
    script = f"""listener {space}/outer --detach --save 0
        jobreaper run listener {space}/inner --detach --save 0"""
    job = start(lab, space, user, script)
    assert (space.listener("inner").heard, space.listener("outer").heard) == (["TERM", "saved"], [])
    space.proceed()
    job.wait(60)
    assert space.listener("outer").heard == ["TERM", "saved"]


def test_a_users_job_inside_a_job_of_roots_loses_all_its_strays(lab, space):
    """It has no cgroup of its own, so they lie in the outer job's."""
    inner = space.script("inner", f"strays leave {space}/strays")
    as_ana = "setpriv --reuid ana --regid ana --clear-groups env HOME=/home/ana"
    script = f"{as_ana} listener {space}/outer --detach --save 0; {as_ana} jobreaper run {inner}"
    job = start(lab, space, "root", script)
    assert (space.strays(), space.listener("outer").heard) == ("0 of 14", [])
    space.proceed()
    job.wait(60)


def test_sweep_writes_no_refused_end_to_a_spool_that_others_can_write_to(lab, space):
    job, spool = start(lab, space, "root", ""), "/var/spool/jobreaper"
    with lab.changed("node1", f"chmod 777 {spool}", f"chmod 755 {spool}"):
        space.proceed()
        job.wait(60)
        lab.call("node1", "jobreaper sweep")
    assert record_of(lab, space, "root")["state"] != "ended"
    lab.run("node1", "jobreaper sweep")
    assert record_of(lab, space, "root")["state"] == "ended"


def test_observing_sends_nothing(lab, space):
    job = start(lab, space, "ana", f"listener {space}/daemon --detach", "--observe")
    space.proceed()
    job.wait(60)
    daemon = space.listener("daemon")
    assert (daemon.alive, daemon.heard) == (True, [])
    assert leftover(record_of(lab, space, "ana"), daemon)["fate"] == "observed"


@as_both
def test_the_demo(lab, user):
    output = lab.run(f"{user}@node1", "jobreaper demo")
    for expected in ("after TERM", "killed", "saved 'step 1200'", "was not touched"):
        assert expected in output
    assert len(output.splitlines()) <= 24


@pytest.mark.parametrize("uid", [999, 1000, 54321])
def test_any_uid_will_do_with_a_long_name_or_none(lab, space, uid):
    """Case 12."""
    name = f"{uid}".rjust(32, "u") if uid <= 1000 else str(uid)
    if uid <= 1000:
        lab.run("node1", f"sed -i '1i {name}:x:{uid}:{uid}::{space}:/bin/sh' /etc/passwd")
    become = f"setpriv --reuid {uid} --regid {uid} --clear-groups env -C / HOME={space}"
    with bystander(lab, "node1", become):
        lab.run("node1", f"{become} jobreaper run listener {space}/daemon --detach --save 0")
    assert space.listener("daemon").heard == ["TERM", "saved"]
    (job,) = lab.json("node1", f"jobreaper list --spool {space}/.jobreaper")
    assert (job["uid"], job["user"]) == (uid, name)


def test_a_stalled_resolver_stalls_nothing(lab, space):
    """Case 12: the password file is a FIFO that nobody writes to."""
    stall = "mkfifo /tmp/stall; mount --bind /tmp/stall /etc/passwd"
    job = f"jobreaper run listener {space}/daemon --detach --save 0"
    lab.run("node1", f"unshare -m sh -c '{stall}; {job}; jobreaper list; rm /tmp/stall'")
    assert space.listener("daemon").heard == ["TERM", "saved"]


@pytest.mark.parametrize(
    "name", [b"a b", b"x) S 1 (y", b"a\nUid:\t0\t0\t0", b"\t\x1b[2J", b"\xff\xfe"]
)
def test_odd_names_are_read_right_and_printed_as_text(lab, space, name):
    """Case 14."""
    option = shlex.quote(os.fsdecode(name))
    path = space.outside("inner")
    path.write_bytes(os.fsencode(f"listener {space}/odd --save 0 --name {option}; true"))
    job = start(lab, space, "ana", f"sh {space}/inner & echo $! >{space}/parent")
    odd = space.listener("odd").ready()
    space.proceed()
    job.wait(60)
    record = record_of(lab, space, "ana")
    found = leftover(record, odd)
    parent = int(space.outside("parent").read_text())
    assert (os.fsencode(found["name"]), found["uid"], found["ppid"]) == (name, 2001, parent)
    shown = lab.run("ana@node1", f"jobreaper show {record['job']}")
    assert all(line.isprintable() for line in shown.split("\n"))
    assert {b"\xff\xfe": r"\xff\xfe", b"\t\x1b[2J": r"\t\x1b[2J"}.get(name, "--name") in shown


def test_a_command_line_that_blocks_holds_nothing_up(lab, space):
    """Case 15."""
    script = f"""listener {space}/blocked --detach --save 0 --name fifteen-letters
        listener {space}/other --detach --save 0"""
    job = start(lab, space, "root", script)
    blocked = space.listener("blocked")
    binds = (f"mount --bind {space}/fifo /proc/{blocked.pid}/{f}" for f in ("cmdline", "environ"))
    lab.run("node1", f"mkfifo {space}/fifo && {' && '.join(binds)}")
    space.proceed()
    job.wait(60)
    record = record_of(lab, space, "root")
    assert blocked.heard == space.listener("other").heard == ["TERM", "saved"]
    assert events(record, "reaped")[0]["unread"] == [blocked.pid]
    assert leftover(record, space.listener("other"))["command"].endswith("--save 0")
    assert "could not be read" in lab.run("node1", f"jobreaper show {record['job']}")


def test_a_clock_step_changes_no_process(lab, space):
    """Case 19: the boot time in /proc/stat moves, as it does when the clock is set."""
    job = start(lab, space, "ana", f"listener {space}/daemon --detach --save 0")
    step = "sed 's/^btime .*/btime 1000000/' /proc/stat >/tmp/stat; mount -B /tmp/stat /proc/stat"
    with lab.changed("node1", step, "umount /proc/stat"):
        space.proceed()
        job.wait(60)
    assert space.listener("daemon").heard == ["TERM", "saved"]


def test_a_record_from_another_boot_signals_nothing_and_is_stale(lab, space):
    """Case 13."""
    job = start(lab, space, "root", f"listener {space}/daemon --detach")
    boot_id = "/proc/sys/kernel/random/boot_id"
    with lab.changed(
        "node1", f"echo x >/tmp/boot; mount -B /tmp/boot {boot_id}", f"umount {boot_id}"
    ):
        assert record_of(lab, space, "root")["state"] == "stale"
        space.proceed()
        job.wait(60)
    assert (space.listener("daemon").alive, space.listener("daemon").heard) == (True, [])
    assert record_of(lab, space, "root")["how"] == "stale"


def test_the_scope_of_open_cluster_scheduler_is_used(lab, space):
    """The real wrapper, under a stand-in for that scheduler's shepherd."""
    scope = "/ocs.slice/ocs-jobs.slice/ocs.77.scope"
    folder = space.outside("active_jobs/77.1")
    folder.mkdir(parents=True)
    lab.run("node1", f"jobreaper hooks {space}/hooks; mkdir -p /sys/fs/cgroup{scope}")
    (folder / "config").write_text(
        f"add_grp_id=0\njob_owner=ana\nterminate_method={space}/hooks/terminate_method\n"
        "enable_systemd=1\nsystemd_slice=ocs-jobs.slice\nsystemd_scope=ocs.77.scope\n"
    )
    enter = f"echo 0 >/sys/fs/cgroup{scope}/cgroup.procs; ulimit -w 5"
    as_ana = "setpriv --reuid ana --regid ana --groups 0"
    space.outside("bin/arch").mkdir(parents=True)
    space.script(
        "bin/arch/sge_shepherd",
        f"({enter}; {as_ana} listener {space}/daemon --detach --save 0); {space.pause()}",
    )
    wrapper = f"SGE_ROOT={space} SGE_ARCH=arch {space}/hooks/shepherd_cmd"
    job = lab.start("node1", f"cd {space}/active_jobs/77.1; {wrapper}; exit")
    space.reach("go")
    with bystander(lab, "node1", as_ana):  # holds group 0, which must mean none
        space.proceed()
        assert job.wait(60) == 0
    record = lab.closed_record("node1", "77")
    assert events(record, "start")[0]["tracking"]["cgroup"] == scope
    assert leftover(record, space.listener("daemon"))["evidence"] == ["cgroup"]
    lab.run("node1", f"rmdir /sys/fs/cgroup{scope}")  # it is the scheduler's to remove
