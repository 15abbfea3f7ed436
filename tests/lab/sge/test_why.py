"""A different and right answer for each way that a job ends. Case 21."""

from contextlib import contextmanager
from pathlib import Path

import pytest

from jobreaper.kernel import oom
from tests.conftest import require
from tests.lab import any_host
from tests.lab.cluster import events
from tests.support import until

HOG = "import time; hoard = bytearray(b'x') * ({} << 20); time.sleep(99)"


@pytest.fixture(params=[False, True], ids=["no witness", "witness"])
def has_witness(request):
    return request.param and bool(request.getfixturevalue("witnessed"))


def start(lab, grid, space, script="", options=""):
    """Gives the job, and the pids of its wrapper, its shepherd and its script."""
    job = grid.submit(space, f"echo $$ >{space}/pid; {script or space.pause()}", options)
    until(lambda: space.outside("pid").exists() and space.outside("pid").read_text())
    (begun,) = events(lab.records("node1", job)[-1], "start")
    return job, *(pid for pid, _ in begun["supervisors"]), int(space.outside("pid").read_text())


def why(lab, grid, job):
    grid.finish(job)
    lab.closed_record("node1", job)
    return lab.why("node1", job)


def test_exit_137(lab, grid, space, has_witness):
    def with_no_oom_kill_in_another_lab():
        before = oom.count()
        answer = why(lab, grid, grid.submit(space, "exit 137"))
        return oom.count() == before and answer

    answer = until(with_no_oom_kill_in_another_lab, 180)
    assert (answer["cause"], answer["sentence"]) == (
        "exit",
        "It exited by itself, with status 137.",
    )
    assert {"deleted", "oom"} <= {line.partition(":")[0] for line in answer["ruled_out"]}
    assert any("job exited with status 137" in line for line in answer["trace"])


def test_qdel(lab, grid, space, has_witness):
    job, *_ = start(lab, grid, space)
    grid.delete(job)
    assert why(lab, grid, job)["cause"] == "deleted"
    offline = lab.run("ana@node1", f"SGE_QMASTER_PORT=1 jobreaper why {job}")
    assert ("[deleted]" in offline.splitlines()[0], "could not be asked" in offline) == (True, True)
    assert lab.json("login", f"jobreaper why {job} -w 'node[1-2]'")["cause"] == "deleted"


@pytest.mark.parametrize("limit", ["h_rt", "s_rt"])
def test_a_time_limit(lab, grid, space, limit):
    answer = why(lab, grid, grid.submit(space, space.pause(), f"-l {limit}=2"))
    assert (answer["cause"], limit in answer["sentence"]) == ("time-limit", True)


def test_h_vmem(lab, grid, space):
    script = f'for n in 1 2 3; do python3 -c "{HOG.format(60)}" & done; wait'
    answer = why(lab, grid, grid.submit(space, script, "-l h_vmem=150M"))
    assert (answer["cause"], "h_vmem" in answer["sentence"]) == ("memory-limit", True)


def test_a_program_that_fails_under_h_vmem_is_not_said_to_be_killed(lab, grid, space):
    answer = why(lab, grid, grid.submit(space, f'python3 -c "{HOG.format(900)}"', "-l h_vmem=150M"))
    assert (answer["cause"], "h_vmem=" in answer["next_steps"][0]) == ("exit", True)


@pytest.mark.parametrize("target", ["shepherd", "wrapper"])
def test_a_tstp_from_a_root_script(lab, grid, space, has_witness, target):
    job, wrapper, shepherd, _ = start(lab, grid, space)
    script = space.script("tidy-up", f"kill -TSTP {shepherd if target == 'shepherd' else wrapper}")
    lab.run("node1", script)
    answer = why(lab, grid, job)
    assert (answer["cause"], "TSTP" in answer["sentence"]) == ("signal", True)
    if has_witness:
        assert (answer["sender"]["name"], "tidy-up" in answer["sentence"]) == ("tidy-up", True)
    elif target == "shepherd":
        assert (answer["sender"], "signal_witness" in answer["next_steps"][-1]) == (None, True)


def test_a_kill_from_its_owners_other_shell(lab, grid, space, has_witness):
    job, *_, script = start(lab, grid, space)
    lab.run("ana@login", f"ssh node1 {space.script('her-shell', f'kill -KILL {script}')}")
    answer = why(lab, grid, job)
    assert (answer["cause"], "killed by KILL" in answer["sentence"]) == ("signal", True)
    assert (answer["sender"] or {}).get("name") == ("her-shell" if has_witness else None)


def test_a_killed_command_is_told_from_exit_137_by_the_witness(lab, grid, space, witnessed):
    job, *_ = start(lab, grid, space, f"listener {space}/main; exit")
    lab.run("ana@node1", space.script("killer", f"kill -KILL {space.listener('main').pid}"))
    answer = why(lab, grid, job)
    assert answer["sentence"].startswith("Its process listener was killed by KILL from killer")
    (row,) = lab.json("node1", "jobreaper list --cause signal --count sender --since 1h")[:1]
    assert row["jobs"] >= 1


def test_a_killed_shepherd(lab, grid, space, has_witness):
    job, _, shepherd, _ = start(lab, grid, space)
    lab.run("node1", space.script("killer", f"kill -KILL {shepherd}"))
    answer = why(lab, grid, job)
    assert answer["cause"] == "supervisor-lost"
    assert (answer["sender"] or {}).get("name") == ("killer" if has_witness else None)


def test_a_changed_boot_id(lab, grid, space):
    job, *_ = start(lab, grid, space)
    boot_id = "/proc/sys/kernel/random/boot_id"
    assert lab.why("node1", job)["sentence"] == "It is still running."
    with lab.changed(
        "node1", f"echo x >/tmp/boot; mount -B /tmp/boot {boot_id}", f"umount {boot_id}"
    ):
        assert lab.why("node1", job)["cause"] == "node-reboot"
    grid.end(space, job, "normal end")


def test_a_dead_job_that_the_scheduler_still_lists(lab, grid, space):
    job, _, shepherd, script = start(lab, grid, space)
    with lab.changed("node1", f"kill -STOP {shepherd}", f"kill -CONT {shepherd}"):
        until(lambda: lab.state_of("node1", shepherd) in ("T", "t"))  # the wrapper traces it
        lab.run("node1", f"kill -KILL {script}")
        until(lambda: lab.state_of("node1", script) == "Z" and grid.states(job) == ["r"])
        answer = lab.why("node1", job)
        listed = {each["job"]: each["cause"] for each in lab.json("node1", "jobreaper list")}
        assert listed[answer["job"]] == "signal"
        assert "still running" not in lab.run("node1", f"jobreaper show {job}")
    assert (answer["cause"], "still lists it" in answer["evidence"][-1]) == ("signal", True)
    grid.finish(job)


@pytest.mark.parametrize(
    "forgery", ["echo 'mapped signal TSTP to signal KILL' >>$T", "truncate -s 50G $T"]
)
def test_what_she_writes_in_the_trace_outranks_nothing(lab, grid, space, forgery):
    job = grid.submit(space, f"T=$SGE_JOB_SPOOL_DIR/trace; {forgery} && exit 3")
    answer = why(lab, grid, job)
    assert (answer["cause"], answer["exit_status"]) == ("exit", 3)
    assert int(lab.run("node1", f"wc -c <{lab.records('node1', job)[0]['record']}")) < 100_000


@pytest.mark.parametrize("impostor", ["mkfifo $T", "ln -s /etc/shadow $T"])
def test_a_fifo_or_link_for_a_trace_harms_nothing(lab, grid, space, impostor):
    job, _, shepherd, _ = start(lab, grid, space)
    space.reach("go")
    folder = f"/var/spool/gridengine/execd/node1/active_jobs/{job}.1"
    lab.run(
        "node1",
        f"kill -STOP {shepherd}; T={folder}/trace; rm $T; {impostor}; kill -KILL {shepherd}",
    )
    assert lab.closed_record("node1", job)["how"] == "supervisor-lost"
    assert lab.why("node1", job)["trace"] == []
    lab.call("node1", f"rm -f {folder}/trace")
    grid.finish(job)


def test_a_forged_trace_does_not_outrank_the_witness(lab, grid, space, witnessed):
    forgery = "echo 'mapped signal TSTP to signal KILL' >>$SGE_JOB_SPOOL_DIR/trace"
    job, *_, script = start(lab, grid, space, f"{forgery}; {space.pause()}")
    space.reach("go")
    lab.run("ana@node1", space.script("hers", f"kill -KILL {script}"))
    assert why(lab, grid, job)["sentence"].startswith("It was killed by KILL from hers")


def test_a_fault_in_examining_the_end_stops_no_reap(lab, grid, space):
    with lab.sabotaged("node1", "schedulers/sge/logs.py", "_messages = None"):
        job = grid.submit(space, f"listener {space}/daemon --detach --save 0; exit 1")
        assert why(lab, grid, job)["cause"] == "exit"
    assert space.listener("daemon").heard == ["TERM", "saved"]


def test_a_job_that_dies_of_the_warning_of_its_suspension(lab, grid, space):
    job, *_ = start(lab, grid, space, options="-notify")
    lab.run("node1", f"qmod -sj {job}")
    assert "warns of a suspension" in why(lab, grid, job)["sentence"]


@contextmanager
def little_memory(lab, pid):
    """A v1 memory cgroup of the lab's own."""
    require(
        ":memory:" in Path("/proc/self/cgroup").read_text(), "this needs the v1 memory controller"
    )
    folder = f"/tmp/memory/{lab.folder.parent.name}"
    lab.run(
        "node1",
        f"mkdir -p /tmp/memory && mount -t cgroup -o memory m /tmp/memory && mkdir {folder}",
    )
    try:
        limit = "echo 40M >memory.limit_in_bytes && echo 0 >memory.swappiness"
        lab.run("node1", f"cd {folder} && {limit} && echo {pid} >cgroup.procs")
        yield
    finally:
        until(lambda: lab.call("node1", f"rmdir {folder}").returncode == 0)
        lab.run("node1", "umount /tmp/memory")


def test_a_real_oom_kill(lab, grid, space, has_witness):
    job, *_, script = start(lab, grid, space, f'{space.pause()}; python3 -c "{HOG.format(200)}"')
    space.reach("go")
    with little_memory(lab, script):
        space.proceed()
        answer = why(lab, grid, job)
    assert answer["cause"] == ("oom" if has_witness else "unknown")
    assert any("Killed process" in line for line in answer["evidence"])


def test_the_witness_says_when_it_lost_events_and_leaves_other_tracing_alone(
    lab, grid, space, witnessed
):
    look = "cd /sys/kernel/tracing; cat set_event trace_clock buffer_size_kb events/signal/*/filter"
    before = lab.run("node1", look)
    job, *_, script = start(lab, grid, space)
    flood = "import os; [os.kill(os.getpid(), 18) for _ in range(300_000)]"
    lab.run("node1", f"python3 -c '{flood}'; kill -KILL {script}")
    assert any("lost events" in line for line in why(lab, grid, job)["evidence"])
    assert lab.run("node1", look) == before
    assert int(lab.run("node1", f"cat {witnessed}/buffer_total_size_kb")) < 4096


def test_sweep_keeps_what_the_witness_saw_of_a_running_job(lab, grid, space, witnessed):
    job, _, shepherd, _ = start(lab, grid, space)
    lab.run("node1", space.script("nudge", f"kill -CONT {shepherd}"))
    lab.run("node1", "jobreaper sweep; jobreaper sweep")
    (seen,) = events(lab.records("node1", job)[0], "witnessed")
    assert (seen["signal"], seen["sender"]["name"]) == ("CONT", "nudge")
    grid.end(space, job, "normal end")


def test_with_no_tracefs_only_the_senders_name_is_lost(lab, grid, space):
    with lab.policy("node1", "signal_witness: true"):
        job, *_, script = start(lab, grid, space)
        lab.run("node1", f"kill -KILL {script}")
        answer = why(lab, grid, job)
    assert (answer["cause"], answer["sender"]) == ("signal", None)
    assert events(lab.closed_record("node1", job), "fault") == []


def test_the_witness_goes_with_uninstall(lab, grid, witnessed):
    lab.run("node1", f"jobreaper sweep; grep 1 {witnessed}/events/signal/signal_generate/enable")
    lab.run("node1", f"jobreaper uninstall sge; test ! -e {witnessed}")
    lab.run("node1", "jobreaper install sge --queue all.q")
    grid.await_wrapper("node1")


def test_any_host_answers_for_a_job_on_two_nodes(lab, grid, space):
    leave = f"listener {space}/$(hostname) --detach --save 0"
    task = space.script("task", leave)
    job = grid.submit_parallel(space, f"{leave}; qrsh -inherit node2 {task}; exit 3", pe="tight")
    grid.finish(job, attempts=None)
    any_host.check_answers(lab, job, "exit", ("node1", "node2"))
    any_host.check_admins_answer(lab, job, "exit", ("node1", "node2"))
