"""All of the job ends, after a fair warning, and nothing else is touched."""

from contextlib import ExitStack

import pytest

from tests.lab.cluster import bystander, events, leftover
from tests.lab.torque.batch import MOM_PRIV, NODES, on_sister
from tests.patching import sed
from tests.support import until

BOTH = "node1+node2"


@pytest.fixture(params=["cgroup", "no cgroup tree"])
def host_kind(request, lab):
    with ExitStack() as stack:
        for node in NODES if request.param != "cgroup" else ():
            stack.enter_context(lab.without_cgroup_tree(node))
        yield request.param


@pytest.mark.parametrize("ending", ["normal end", "qdel", "walltime"])
def test_no_stray_survives_on_the_first_node_or_a_sister(lab, batch, space, host_kind, ending):
    task = on_sister(space, f"strays leave {space}/sister; {space.pause('task')}")
    script = f"strays leave {space}/first; {task} & {space.pause()}"
    job = batch.submit(space, script, "-l walltime=10" if ending == "walltime" else "", BOTH)
    space.reach("go")
    space.reach("task")
    assert space.strays("first") == space.strays("sister") == "14 of 14"
    if ending == "normal end":
        space.proceed()
    elif ending == "qdel":
        batch.delete(job)
    batch.finish(job)
    first, sister = (lab.closed_record(node, job) for node in NODES)
    assert space.strays("first") == space.strays("sister") == "0 of 14"
    assert first["nodes"] == list(NODES)
    strongest = "cgroup" if host_kind == "cgroup" else "tag"
    assert {each["evidence"][0] for each in first["leftovers"]} == {strongest}
    assert {each["evidence"][0] for each in sister["leftovers"]} == {"tag"}
    for node in NODES:
        mom = lab.run(node, f"cd /proc/{batch.mom(node)}; grep locks limits; tail -1 cgroup")
        assert mom.split()[3:] == ["unlimited", "unlimited", "locks", "0::/system"]


def test_detached_workers_get_time_to_save(lab, batch, space):
    worker = "listener {} --detach --save 1".format
    local_task = f"pbsdsh -h node1 /usr/local/bin/{worker(f'{space}/task')}"
    script = (
        f"{worker(f'{space}/first')}; {local_task}; {on_sister(space, worker(f'{space}/sister'))}"
    )
    job = batch.submit(space, f"{script}; exit 6", nodes=BOTH)
    assert batch.finish(job) == lab.closed_record("node1", job)["exit_status"] == 6
    lab.closed_record("node2", job)
    for name in ("first", "task", "sister"):
        assert space.listener(name).heard == ["TERM", "saved"]


def test_the_main_program_gets_its_kill_delay_on_qdel(lab, batch, space):
    job = batch.submit(space, f"listener {space}/main --save 1.5", "-K 60")
    space.listener("main").ready()
    batch.delete(job)
    assert batch.finish(job) == 256 + 15
    assert space.listener("main").heard == ["TERM", "saved"]
    assert lab.closed_record("node1", job)["how"] == "terminated"


def test_the_starter_does_not_pass_for_a_python_of_hers(lab, batch, space):
    job = batch.submit(space, f"ps -o args= -s $(ps -o sid= -p $$) >{space}/session")
    batch.finish(job)
    assert space.outside("session").read_text().split()[0] == "job_starter"


def test_a_main_program_that_ignores_term_is_still_killed(lab, batch, space):
    job = batch.submit(space, f"listener {space}/main")
    space.listener("main").ready()
    batch.delete(job)
    batch.finish(job)
    assert (space.listener("main").heard[0], space.listener("main").alive) == ("TERM", False)


def test_her_other_job_the_next_task_and_her_login_get_no_signal(lab, batch, space, host_kind):
    def script(name):
        task = on_sister(space, f"listener {space}/$1-sister --detach --save 0")
        first = f"listener {space}/{name}-first --detach --save 0"
        return (
            f"{first}; {task} {name}; echo $PBS_JOBID >{space}/{name}.id; listener {space}/{name}"
        )

    array = batch.submit(space, script("task$PBS_ARRAYID"), "-t 3-4", BOTH)
    other = batch.submit(space, script("other"), nodes=BOTH)
    for name in ("task3", "task4", "other"):
        space.listener(name).ready()
    task3, task4 = (array.replace("[]", f"[{number}]") for number in (3, 4))
    with bystander(lab, "ana@node2", f"PBS_JOBID='{task3}'") as login:
        batch.delete(task3)
        first, sister = (lab.closed_record(node, task3.partition(".")[0]) for node in NODES)
        assert leftover(sister, login)["fate"] == "spared"
    assert first["job"] == sister["job"] == task3
    for place in ("first", "sister"):
        assert space.listener(f"task3-{place}").heard == ["TERM", "saved"]
        for name in ("task4", "other"):
            listener = space.listener(f"{name}-{place}")
            assert (listener.alive, listener.heard) == (True, [])
    for job in (task4, other):
        batch.delete(job)
        batch.finish(job)


def test_a_rerun_is_a_new_attempt_that_the_old_clean_up_does_not_touch(lab, batch, space):
    task = on_sister(space, f"listener {space}/sister$1 --detach")
    script = f"""run=$(ls {space} | grep -c ^first); listener {space}/first$run --detach --save 0
        {task} $run; touch {space}/up$run; {space.pause()}"""
    # The sister is still waiting for its old leftover when the new attempt has started.
    with lab.policy("node2", "stages: [{signal: TERM, wait: 1h}, {signal: KILL, wait: 5}]"):
        job = batch.submit(space, script, "-r y", BOTH)
        space.reach("up0")
    lab.run("node1", f"qrerun {job}")
    space.reach("up1")
    old = space.listener("sister0")
    assert (old.alive, old.heard) == (True, ["TERM", "CONT"])
    lab.run("node2", f"kill -KILL {old.pid}")
    for node in NODES:
        until(lambda n=node: [r["state"] for r in lab.records(n, job)] == ["ended", "running"])
    for name in ("first1", "sister1"):
        assert (space.listener(name).alive, space.listener(name).heard) == (True, [])
    space.proceed()
    batch.finish(job, starts=2)
    assert lab.closed_record("node2", job)["fates"]["ended"] == 1
    one, two = (events(r, "start")[0]["tracking"]["marks"] for r in lab.records("node1", job))
    assert [mark.partition("=")[0] for mark in set(one) - set(two)] == ["PBS_JOBCOOKIE"]


@pytest.mark.parametrize("cookie", ["known", "unknown"])
def test_a_call_after_torque_was_let_go_spares_a_reruns_logins(lab, batch, space, cookie):
    lab.install_ssh(NODES)
    script = f"""run=$(ls {space} | grep -c ^first); listener {space}/first$run --detach
        ssh -n node2 listener {space}/login$run --detach --save 0
        touch {space}/up$run; {space.pause()}"""
    patience = sed('s/"epilogue": 120/"epilogue": 6/; s/, extend,/, None,/', f"{MOM_PRIV}/epilogue")
    restore = sed('s/"epilogue": 6/"epilogue": 120/; s/, None,/, extend,/', f"{MOM_PRIV}/epilogue")
    with ExitStack() as stack:
        stack.enter_context(lab.changed("node1", patience, restore))
        if cookie == "unknown":
            blind = "_read = job_file; job_file = lambda *a: _read(*a)._replace(cookie='')"
            stack.enter_context(lab.sabotaged("node1", "schedulers/torque/mom.py", blind))
        # The first node still waits for its old leftover when the new attempt has logged in.
        with lab.policy("node1", "stages: [{signal: TERM, wait: 1h}, {signal: KILL, wait: 5}]"):
            job = batch.submit(space, script, "-r y", BOTH)
            space.reach("up0")
        lab.run("node1", f"qrerun {job}")
        space.reach("up1")
    assert space.listener("login0").heard == ["TERM", "saved"]
    lab.run("node1", f"kill -KILL {space.listener('first0').pid}")
    (called,) = until(lambda: events(lab.records("node1", job)[0], "nodes"))
    assert [each["node"] for each in called["reached"]] == ["node2"]
    for name in ("first1", "login1"):
        assert (space.listener(name).alive, space.listener(name).heard) == (True, [])
    space.proceed()
    batch.finish(job, starts=2)
    assert space.listener("login1").heard == ["TERM", "saved"]


def test_an_interactive_job_keeps_its_terminal(lab, batch, space):
    script = space.script(
        "typed", f"/usr/local/bin/listener {space}/daemon --detach --save 0; {space.pause()}"
    )
    qsub = lab.start("ana@login", "script -qec 'qsub -I -l nodes=node1' /dev/null")
    job = qsub.stdout.readline().removeprefix("qsub: waiting for job").split()[0]
    until(lambda: "ready" in qsub.stdout.readline())
    qsub.stdin.write(f"echo $0 $(tty) $- >{space}/shell; {script}; exit\n")
    qsub.stdin.flush()
    space.reach("go")
    assert len(lab.run("node1", "ps -C pbs_mom -o uid=").split()) == 3
    space.proceed()
    batch.finish(job)
    shell, terminal, flags = space.outside("shell").read_text().split()
    assert (shell, terminal[:9], "m" in flags) == ("-bash", "/dev/pts/", True)
    record = lab.closed_record("node1", job)
    assert [each["pid"] for each in record["leftovers"]] == [space.listener("daemon").pid]


def test_a_job_outlasts_a_restart_of_the_mom(lab, batch, space):
    job = batch.submit(space, f"listener {space}/daemon --detach --save 0; {space.pause()}")
    space.reach("go")
    until(lambda: batch.status(job)["job_state"] == "R")
    batch.restart_mom("node1")
    until(lambda: job in lab.call("node1", "momctl -d 1").stdout)
    assert space.listener("daemon").heard == []
    space.proceed()
    batch.finish(job)
    assert lab.closed_record("node1", job)["fates"]["ended"] == 1
    assert space.listener("daemon").heard == ["TERM", "saved"]


@pytest.mark.parametrize(
    ("name", "account"),
    [("-x", "a b"), ("$(id);`x`*", "a\nb"), ("a/../b", "</a><exec_host>x"), ("a,b=c", "\x01")],
)
def test_odd_names_and_accounts(lab, batch, space, name, account):
    options = f"-N '{name}' -A '{account}' -v BEOWULF_JOB_MAP=elsewhere"
    job = batch.submit(space, f"listener {space}/daemon --detach --save 0; exit 2", options)
    batch.finish(job)
    record = lab.closed_record("node1", job)
    assert (record["name"], record["queue"], record["exit_status"]) == (name, "batch", 2)
    assert (record["nodes"], record["user"], record["fates"]["ended"]) == (["node1"], "ana", 1)
    assert [entry["name"] for entry in events(record, "start")[0]["tree"]] == ["pbs_mom"] * 2


def test_each_node_of_a_job_gets_scratch(lab, batch, space):
    use = f"touch $JOB_SCRATCH/file && echo $JOB_SCRATCH >>{space}/used"
    with lab.policy("node1", "scratch: /var/scratch"), lab.policy("node2", "scratch: /var/scratch"):
        job = batch.submit(space, f"{use}; {on_sister(space, use)}", nodes="node1+node2")
        batch.finish(job)
    folder = f"/var/scratch/torque-{job.partition('.')[0]}"
    assert space.outside("used").read_text().split() == [folder] * 2
    for node in ("node1", "node2"):
        until(lambda node=node: lab.call(node, f"test -e {folder}").returncode)
