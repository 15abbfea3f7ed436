"""`install`, `uninstall` and `doctor`, beside what a site has already."""

import json
import shlex

import pytest

from tests.lab import doctor
from tests.lab.openpbs.batch import MOM_PRIV, NODES
from tests.lab.upgrade.releases import earlier_release
from tests.support import until

LAB_SETTINGS = {"PROCTRACK": "cgroup"}  # a v1 freezer of the lab's own, for pbs_cgroups
WARNED = ["TERM", "saved"]


def stray(space, name="stray"):
    return f"listener {space}/{name} --detach --save 0.5"


def test_a_node_that_an_earlier_release_wired_as_torque_is_moved_over(lab, stock_batch, space):
    """It comes before any test that wires the lab. The sweep used to reap a running subjob."""
    batch, epilogue = stock_batch, f"{MOM_PRIV}/epilogue"
    lab.write("node1", epilogue, f"#!/bin/sh\necho $1 >>{space}/epilogues\n", "755")
    batch.qmgr("create queue test queue_type=e")
    with earlier_release(lab, "node1"):
        lab.run("node1", "jobreaper install torque --queue test --observe")
        array = batch.submit(space, f"{stray(space, 'old')}; {space.pause()}", "-J 3-4:5")
        space.reach("go")
    lab.call("node1", "jobreaper sweep")
    refusal = lab.call("node1", "jobreaper install torque --queue test --observe")
    right = "jobreaper install openpbs --queue test --observe"
    assert (refusal.returncode, f"`{right}`" in refusal.stderr) == (1, True)
    assert doctor.faults(lab, "node1")["setting"] == [right]

    lab.run("node1", "jobreaper install openpbs --queue workq")
    batch.await_hooks()
    lab.call("node1", "jobreaper sweep")
    wired = lab.json("node1", "jobreaper doctor")[0]["wired"]
    assert wired == {"openpbs": {"test": "observe", "workq": "enforce"}}
    assert lab.run("node1", f"cd {MOM_PRIV}; ls -d *logue* jobreaper* 2>&- || :") == "epilogue"
    space.proceed()
    until(lambda: batch.status(array)["job_state"] == "F")
    job = batch.submit(space, stray(space, "new"))
    batch.finish(job)
    lab.call("node1", "jobreaper sweep")
    assert [space.listener(name).heard for name in ("old", "new")] == [[], WARNED]
    assert space.outside("epilogues").read_text().split() == [array.replace("[]", "[3]"), job]
    lab.run("node1", f"rm {epilogue}; kill -KILL {space.listener('old').pid}")


def test_a_second_install_changes_nothing(batch):
    assert batch.install() == "node[1-2]:\n  Nothing to change."


def test_only_the_wired_queue_is_touched_and_an_observed_one_gets_no_signal(lab, batch, space):
    queues = ("enforced", "observed", "unwired")
    batch.qmgr(*(f"create queue {q} queue_type=e, enabled=true, started=true" for q in queues))
    batch.uninstall()
    batch.install("--queue enforced")
    batch.install("--queue observed --observe")
    jobs = {}
    for queue in queues:
        script = f"{stray(space, queue)}; {batch.on_sister(space, stray(space, f'{queue}2'))}"
        jobs[queue] = batch.submit(space, script, f"-q {queue}", NODES)
    for job in jobs.values():
        assert batch.finish(job) == 0
    for node, ending in zip(NODES, ("", "2")):
        lab.call(node, "jobreaper sweep")
        assert [space.listener(queue + ending).heard for queue in queues] == [WARNED, [], []]
        assert lab.closed_record(node, jobs["observed"])["fates"]["observed"] == 1
        assert lab.records(node, jobs["unwired"]) == []
        left = {queue: space.listener(queue + ending).pid for queue in queues[1:]}
        rogues = {each["pid"] for each in lab.processes(node) if each["verdict"] == "rogue"}
        assert rogues == set(left.values())
    for queue in queues[1:]:
        lab.run("login", f"jobreaper reap {jobs[queue]}")
        assert [space.listener(queue + ending).heard for ending in ("", "2")] == [WARNED] * 2
    batch.install()


def test_the_sites_hooks_and_classic_scripts_keep_running(lab, batch, space):
    lab.run("ana@login", f"touch {space}/ran")
    for name in ("prologue", "epilogue"):
        script = f"#!/bin/sh\necho {name} $# >>{space}/ran; {stray(space, name)}\n"
        lab.write(
            "node1",
            f"{MOM_PRIV}/{name}",
            script.replace("listener", "/usr/local/bin/listener"),
            "755",
        )
    code = f"""e = pbs.event()
with open("{space}/ran", "a") as file:
    print("launch" if e.type == pbs.EXECJOB_LAUNCH else "end", file=file)
if e.type == pbs.EXECJOB_LAUNCH:
    e.env["OF_SITE"] = "set"
"""
    with batch.site_hook('"execjob_launch,execjob_end"', code):
        job = batch.submit(space, f"echo $OF_SITE >>{space}/ran; {stray(space)}")
        assert batch.finish(job) == 0
    lab.run("node1", f"rm {MOM_PRIV}/???logue")
    ran = space.outside("ran").read_text().splitlines()
    assert ran == ["prologue 3", "launch", "set", "epilogue 10", "end"]
    assert space.listener("stray").heard == WARNED
    for listener in map(space.listener, ("prologue", "epilogue")):
        assert (listener.alive, listener.heard) == (True, [])
        lab.run("node1", f"kill -KILL {listener.pid}")


def test_pbs_cgroups_kills_nothing_before_it_is_warned(lab, batch, space):
    subsystems = {
        name: {"enabled": name == "freezer"} for name in ("freezer", "cpuacct", "cpuset", "memory")
    }
    lab.write("node1", "/tmp/cf.json", json.dumps({"discover_gpus": False, "cgroup": subsystems}))
    batch.qmgr(
        "import hook pbs_cgroups application/x-config default /tmp/cf.json",
        "set hook pbs_cgroups enabled=true",
    )
    batch.await_hooks()

    def run(name):
        script = f"""grep freezer /proc/self/cgroup >{space}/cgroup; {stray(space, name)}
            {batch.on_sister(space, stray(space, f"{name}2"))}"""
        assert batch.finish(job := batch.submit(space, script, nodes=NODES)) == 0
        assert space.outside("cgroup").read_text().endswith(f"/jobid/{job}\n")
        return [(each.alive, each.heard) for each in map(space.listener, (name, f"{name}2"))]

    def mend():
        lab.call("node1", "jobreaper sweep")
        ((command,),) = doctor.faults(lab, "node1").values()
        lab.run("node1", command)
        batch.await_hooks()
        assert doctor.faults(lab, "node1") == {}

    try:
        assert run("before") == [(False, []), (False, WARNED)]
        mend()
        assert run("after") == [(False, WARNED)] * 2
    finally:
        batch.qmgr("set hook pbs_cgroups enabled=false")
        batch.await_hooks()
    mend()  # or a classic epilogue would stay off


@pytest.mark.parametrize(
    ("damage", "check"),
    [
        ("rm /usr/libexec/jobreaper/installed/openpbs_event", "hook-missing"),
        ("chmod 700 /usr/libexec/jobreaper/installed/openpbs_starter", "hook-mode"),
        ("qmgr -c 'set hook jobreaper enabled=false'", "setting"),
        ("qmgr -c 'set hook jobreaper fail_action=offline_vnodes'", "setting"),
        ("qmgr -c 'delete hook jobreaper'", "hook-missing"),
    ],
)
def test_doctor_finds_the_fault_and_its_command_mends_it(lab, batch, damage, check):
    lab.run("node1", f"jobreaper sweep; {damage}")
    batch.await_hooks()
    ((found, (command,)),) = doctor.faults(lab, "node1").items()
    lab.run("node1", command)
    batch.await_hooks()
    assert (found, doctor.faults(lab, "node1")) == (check, {})


def test_the_trial_job_is_reaped(lab, batch):
    found = doctor.trial(lab, "node1", "-w node2")
    assert (found["is_fault"], found["problem"].partition(": ")[2]) == (False, "2 reaped")


def test_a_job_gets_its_variables_and_a_task_its_arguments_as_under_stock(lab, batch, space):
    values = ["plain", "a,b", 'it\'s "so"', "a\\,b", 'a"""\nb', " a\nb ", "\udcff"]

    def seen():
        folder = lab.workspace()
        jobs = []
        for number, value in enumerate(values):
            script = batch.script(
                folder,
                f"""{{ printenv V PBS_TASKNUM; env | cut -d= -f1 | sort
                grep -E 'SigBlk|SigIgn' /proc/self/status
                pbs_tmrsh node1 /usr/bin/printf '[%s]' {shlex.quote(value)} ''
                }} >{folder}/{number}; {stray(folder, f"stray{number}")}""".replace("\udcff", "x"),
            )
            qsub = f"qsub -f -V -l select=1:host=node1 -j oe -o {folder}/{number}.out {script}"
            jobs.append(lab.run("ana@login", f"V={shlex.quote(value)} {qsub}"))
        assert [batch.finish(job) for job in jobs] == [0] * len(values)
        names = [f"{number}{end}" for number in range(len(values)) for end in ("", ".out")]
        strays = [folder.listener(f"stray{number}") for number in range(len(values))]
        return [folder.outside(name).read_bytes() for name in names], strays

    wired, strays = seen()
    assert [each.heard for each in strays] == [WARNED] * len(values)
    batch.uninstall()
    stock, strays = seen()
    lab.run("node1", f"kill -KILL {' '.join(str(each.pid) for each in strays)}")
    batch.install()
    assert wired == stock


def test_the_servers_hook_is_disabled_with_the_last_node(lab, batch, space):
    said = lab.run("node2", "jobreaper uninstall openpbs")
    assert "`jobreaper uninstall openpbs -w node2` as root on the server's host" in said
    lab.run("node1", "jobreaper uninstall openpbs -w node2")
    job = batch.submit(space, f"{stray(space)}; {batch.on_sister(space, 'true')}", nodes=NODES)
    assert (batch.finish(job), space.listener("stray").heard) == (0, WARNED)
    lab.run("node1", "jobreaper uninstall openpbs")
    batch.await_hooks()
    assert "enabled = false" in batch.qmgr("list hook jobreaper")
    said = lab.run("node2", "jobreaper install openpbs --observe")
    assert "`jobreaper install openpbs --observe -w node2` as root on the server's host" in said
    batch.install()
