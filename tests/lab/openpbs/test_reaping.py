"""All of the job ends, after a fair warning, and nothing else is touched."""

from contextlib import ExitStack

import pytest

from tests.lab.cluster import bystander, events
from tests.lab.openpbs.batch import MOM_PRIV, NODES, leave_strays_on_every_path
from tests.support import until

WARNED = ["TERM", "saved"]


def test_what_stock_openpbs_leaves(lab, stock_batch, space):
    """It comes before any test that wires the lab."""
    script, paths = leave_strays_on_every_path(stock_batch, space)
    assert stock_batch.finish(stock_batch.submit(space, script, nodes=NODES)) == 0
    assert {path: space.strays(path) for path in paths} == {
        "script": "11 of 14",
        "pbs_tmrsh": "11 of 14",
        "ssh": "14 of 14",
        "pbs_attach": "11 of 14",
    }
    for node in NODES:  # or the stopped one would stay
        lab.run(node, "ps -u ana -o pid=,state= | awk '/T/ {print $1}' | xargs -r kill -CONT")


@pytest.mark.parametrize(
    ("ending", "has_cgroups"), [("normal end", True), ("qdel", False), ("walltime", True)]
)
def test_no_stray_survives_on_any_launch_path(lab, batch, space, ending, has_cgroups):
    script, paths = leave_strays_on_every_path(batch, space)
    with ExitStack() as stack:
        for node in () if has_cgroups else NODES:
            stack.enter_context(lab.without_cgroup_tree(node))
        job = batch.submit(space, f"{script}\n{space.pause()}", nodes=NODES)
        until(space.outside("go").exists, 120)
        assert all(space.strays(path) in ("11 of 14", "14 of 14") for path in paths)
        if ending == "normal end":
            space.proceed()
        elif ending == "qdel":
            batch.delete(job)
        else:
            lab.run("node1", f"qalter -l walltime=1 {job}")
        batch.finish(job)
        first, sister = (lab.closed_record(node, job) for node in NODES)
    assert {path: space.strays(path) for path in paths} == dict.fromkeys(paths, "0 of 14")
    assert first["nodes"] == list(NODES)
    strongest = "cgroup" if has_cgroups else "tag"
    assert {each["evidence"][0] for each in first["leftovers"]} == {strongest}
    assert {each["evidence"][0] for each in sister["leftovers"]} >= {strongest, "login"}
    causes = {"normal end": "exit", "qdel": "deleted", "walltime": "time-limit"}
    assert lab.why("node1", job)["cause"] == causes[ending]
    for node in NODES:
        mom = f"cd /proc/$(cat {MOM_PRIV}/mom.lock); grep locks limits; tail -1 cgroup"
        assert lab.run(node, mom).split()[3:] == ["unlimited", "unlimited", "locks", "0::/system"]


def test_all_get_time_to_save_also_in_the_sessions_that_the_mom_kills(lab, batch, space):
    detached = f"listener {space}/{{}} --detach --save 1".format
    script = f"""{detached("first")}; {batch.on_sister(space, detached("sister"))}
        listener {space}/session --save 1 &
        {batch.on_sister(space, f"exec listener {space}/task --save 1")} &
        {space.pause()}; exit 6"""
    job = batch.submit(space, script, nodes=NODES)
    names = ("first", "sister", "session", "task")
    listeners = [space.listener(name).ready() for name in names]
    space.proceed()
    assert batch.finish(job) == lab.closed_record("node1", job)["exit_status"] == 6
    assert [each.heard for each in listeners] == [WARNED] * 4


def test_the_main_program_gets_its_kill_delay_on_qdel(lab, batch, space):
    job = batch.submit(space, f"listener {space}/main --save 1.5")
    space.listener("main").ready()
    batch.delete(job)
    assert batch.finish(job) == 256 + 15
    assert space.listener("main").heard == WARNED
    told = lab.why("node1", job)
    assert (told["cause"], told["cancelled_by"]) == ("deleted", "root")


def test_her_other_job_the_next_task_and_her_login_get_no_signal(lab, batch, space):
    def script(name):
        task = batch.on_sister(space, f"listener {space}/$1-sister --detach --save 0")
        first = f"listener {space}/{name}-first --detach --save 0"
        return f"{first}; {task} {name}; listener {space}/{name} --save 0"

    array = batch.submit(space, script("task$PBS_ARRAY_INDEX"), "-J 3-4", NODES)
    other = batch.submit(space, script("other"), nodes=NODES)
    for name in ("task3", "task4", "other"):
        space.listener(name).ready()
    task3, task4 = (array.replace("[]", f"[{number}]") for number in (3, 4))
    for node in NODES:
        lab.call(node, "jobreaper sweep")
        listed = {each["pid"]: each for each in lab.processes(node)}
        stray = listed[space.listener("task4-" + ("first" if node == "node1" else "sister")).pid]
        assert (stray["verdict"], stray["job"]) == ("live", task4)
    with bystander(lab, "ana@node2", f"PBS_JOBID='{task3}'"):
        batch.delete(task3)
        assert [lab.closed_record(node, task3)["job"] for node in NODES] == [task3] * 2
    for place in ("first", "sister"):
        assert space.listener(f"task3-{place}").heard == WARNED
        for name in ("task4", "other"):
            listener = space.listener(f"{name}-{place}")
            assert (listener.alive, listener.heard) == (True, [])
    for job in (task4, other):
        batch.delete(job)
    batch.finish(other)


def test_a_jobs_account_cannot_hide_it_or_end_another_job(lab, batch, space):
    other = batch.submit(space, f"listener {space}/other & {space.pause('hold')}")
    space.listener("other").ready()
    lines = (f"job.id={other}", "job.euser=ben", "job.queue=q")
    account = "".join(f"\npbs.event().{line}" for line in lines)
    stray = f"listener {space}/{{}} --detach --save 0".format
    script = f"{stray('first')}; {batch.on_sister(space, stray('sister'))}"
    job = batch.submit(space, script, f"-A 'x{account}'", NODES)
    assert batch.finish(job) == 0
    for node, place in zip(NODES, ("first", "sister")):
        record = lab.closed_record(node, job)
        assert (record["user"], record["queue"]) == ("ana", "workq")
        assert (record["leftovers"][0]["evidence"][0], space.listener(place).heard) == (
            "cgroup",
            WARNED,
        )
    assert space.listener("other").heard == []
    space.proceed("hold")
    assert batch.finish(other) == 0


@pytest.mark.parametrize("limit", ["pvmem=60mb", "file=8kb"])
def test_a_launch_that_would_be_garbled_starts_under_a_small_limit(lab, batch, space, limit):
    lab.run("node1", f"yes | head -c 9000 >>{MOM_PRIV}/../mom_logs/$(date +%Y%m%d)")
    script = batch.script(space, "exit 3")
    qsub = f"qsub -f -V -l {limit} -l select=1:host=node1 -k oe {script}"
    assert batch.finish(lab.run("ana@login", f'ODD=\'a"""b\' {qsub}')) == 3


def test_sweep_adopts_a_job_whose_hooks_all_failed(lab, batch, space):
    lab.closed_record("node1", batch.submit(space, "sleep 3"))  # the server tells whole seconds
    with lab.sabotaged("node1", "schedulers/openpbs/hook.py", "raise ImportError"):
        job = batch.submit(space, f"listener {space}/daemon --detach --save 0")
        batch.finish(job)
    assert space.listener("daemon").heard == []
    assert f"job {job}: no hook saw it; 1 reaped" in lab.call("node1", "jobreaper sweep").stdout
    assert space.listener("daemon").heard == WARNED


def test_an_account_that_is_not_utf8_hides_no_job(lab, batch, space):
    job = batch.submit(space, f"strays leave {space}/strays", "-A \"$(printf 'caf\\351')\"")
    assert (lab.closed_record("node1", job)["queue"], space.strays()) == ("workq", "0 of 14")


def test_an_attachment_that_the_mom_refuses_takes_nothing(lab, batch, space):
    script = f"echo $$ >{space}/top; listener {space}/other & {space.pause('hold')}"
    other = batch.submit(space, script)
    pid = space.listener("other").ready().pid
    with bystander(lab, "ben@node1") as bens:
        attach = "pbs_attach -j $PBS_JOBID -p {}".format
        batch.finish(batch.submit(space, f"{attach(bens.pid)}; {attach(f'$(cat {space}/top)')}"))
        assert "unlimited" in lab.run("node1", f"grep locks /proc/{bens.pid}/limits")
    assert (lab.state_of("node1", pid), space.listener("other").heard) == ("S", [])
    space.proceed("hold")
    batch.finish(other)


def test_a_rerun_is_a_new_attempt(lab, batch, space):
    task = batch.on_sister(space, f"listener {space}/sister$1 --detach --save 0")
    script = f"""run=$(ls {space} | grep -c ^first); listener {space}/first$run --detach --save 0
        {task} $run; touch {space}/up$run; {space.pause()}"""
    job = batch.submit(space, script, "-r y", NODES)
    space.reach("up0")
    lab.run("node1", f"qrerun {job}")
    space.reach("up1")
    for node, place in zip(NODES, ("first", "sister")):
        assert [each["state"] for each in lab.records(node, job)] == ["ended", "running"]
        assert [space.listener(f"{place}{run}").heard for run in "01"] == [WARNED, []]
    assert events(lab.records("node1", job)[0], "order")[0]["cause"] == "requeued"
    space.proceed()
    assert batch.finish(job, starts=2) == 0
    assert space.listener("sister1").heard == WARNED


def test_an_interactive_job_keeps_its_terminal(lab, batch, space):
    script = batch.script(space, f"listener {space}/daemon --detach --save 0")
    qsub = lab.start("ana@login", "script -qec 'qsub -I -l select=1:host=node1' /dev/null")
    job = qsub.stdout.readline().removeprefix("qsub: waiting for job").split()[0]
    until(lambda: "ready" in qsub.stdout.readline())
    qsub.stdin.write(f"echo $0 $(tty) $- >{space}/shell; {script}; exit\n")
    qsub.stdin.flush()
    assert batch.finish(job) == 0
    shell, terminal, flags = space.outside("shell").read_text().split()
    assert (shell, terminal[:9], "m" in flags) == ("-bash", "/dev/pts/", True)
    record = lab.closed_record("node1", job)
    assert [each["pid"] for each in record["leftovers"]] == [space.listener("daemon").pid]
    assert space.listener("daemon").heard == WARNED


def test_each_node_of_a_job_gets_scratch(lab, batch, space):
    use = f"touch $JOB_SCRATCH/file && echo $JOB_SCRATCH >>{space}/used"
    with lab.policy("node1", "scratch: /var/scratch"), lab.policy("node2", "scratch: /var/scratch"):
        job = batch.submit(space, f"{use}; {batch.on_sister(space, use)}", nodes=NODES)
        batch.finish(job)
    folder = f"/var/scratch/openpbs-{job.partition('.')[0]}"
    assert space.outside("used").read_text().split() == [folder] * 2
    for node in NODES:
        until(lambda node=node: lab.call(node, f"test -e {folder}").returncode)
