"""Captured calls of a real Torque, replayed against the real hooks and real processes."""

import json
import time

import pytest

from tests.lab import doctor
from tests.lab.background import left_behind
from tests.lab.broken_python import FAULTS, broken_python
from tests.lab.cluster import POLICY, QUICK_POLICY, bystander, events, leftover
from tests.lab.killed_starts import killed_once
from tests.lab.torque.batch import MOM_PRIV, NODES, tell_of_an_end
from tests.patching import sed
from tests.support import REPOSITORY, until

SAMPLES = REPOSITORY / "tests/lab/torque/samples"


def captured(sample, hook, *, count=None):
    lines = (SAMPLES / f"hooks.{sample}.jsonl").read_text().splitlines()
    call = next(call for call in map(json.loads, lines) if call["hook"] == hook)
    return {**call, "argv": call["argv"][: count and count + 1]}


class Mom:
    def __init__(self, lab, node):
        lab.write(node, f"{MOM_PRIV}/config", "$pbsserver node1\n")
        lab.run(node, "jobreaper install torque")
        self._starter = lab.run(node, f"sed -n 's/^$job_starter //p' {MOM_PRIV}/config")
        self._process = lab.start(
            node, f"exec setsid python3 {lab.folder}/../scripts/torque/stand_in_mom.py"
        )
        self.pid = int(self._process.stdout.readline())

    def order(self, **order):
        print(json.dumps(order), file=self._process.stdin, flush=True)
        return int(self._process.stdout.readline())

    def run(self, label, command, *, task=2, **order):
        """As a task, or with a `hook` as the job."""
        environment = {
            "PATH": "/usr/local/bin:/usr/bin",
            "PBS_JOBID": label,
            "PBS_JOBCOOKIE": "0" * 32,
            "PBS_NODENUM": "0",
            "PBS_TASKNUM": str(task),
        }
        return self.order(run=[self._starter, "/bin/sh", "-c", command], env=environment, **order)

    def job(self, prologue, command, **order):
        return self.run(prologue["argv"][1], command, task=1, hook=prologue, **order)


@pytest.fixture(scope="module")
def lab(bare_lab):
    for node in NODES:
        bare_lab.write(node, POLICY, QUICK_POLICY)
    return bare_lab


@pytest.fixture(scope="module")
def moms(lab):
    return [Mom(lab, node) for node in NODES]


@pytest.fixture(autouse=True)
def fresh_nodes(lab, moms):
    for node in NODES:
        lab.run(node, f"rm -rf /var/spool/jobreaper /run/jobreaper/jobs {MOM_PRIV}/jobs")
    with bystander(lab, "ana@node1"), bystander(lab, "ana@node2"):
        yield
    for node, mom in zip(NODES, moms):
        state = lab.run(node, f"cd /proc/{mom.pid}; grep locks limits; tail -1 cgroup")
        assert state.split()[3:] == ["unlimited", "unlimited", "locks", "0::/system"]


def put_job_file(lab, node, sample):
    text = (SAMPLES / sample).read_text().replace("1798194828", lab.run(node, "date +%s"))
    lab.write(node, f"{MOM_PRIV}/jobs/1.node1.JB", text)


def test_a_job_on_two_nodes(lab, moms, space):
    first, sister = moms
    assert sister.order(hook=captured("two-node", "prologue.parallel")) == 0
    put_job_file(lab, "node1", "superior.JB.xml")
    put_job_file(lab, "node2", "sister.JB.xml")
    assert first.job(captured("two-node", "prologue"), f"strays leave {space}/first; exit 7") == 7
    assert sister.run("1.node1", f"strays leave {space}/sister") == 0
    assert (space.strays("first"), space.strays("sister")) == ("11 of 14", "14 of 14")
    assert sister.order(hook=captured("two-node", "epilogue.parallel")) == 0
    assert first.order(hook=captured("two-node", "epilogue"), forked=True) == 0
    assert space.strays("first") == "0 of 14"
    lab.closed_record("node2", "1")
    assert space.strays("sister") == "0 of 14"
    (record,) = lab.records("node1", "1.node1")
    assert (record["nodes"], record["exit_status"]) == (list(NODES), 7)


@pytest.mark.parametrize("alarm", [300, 21])
def test_the_epilogue_holds_the_node_for_a_job_that_has_asked(lab, moms, space, alarm):
    put_job_file(lab, "node1", "superior.JB.xml")
    asking = "s/,PBS_O_HOME=/,JOBREAPER_GRACE=1m&/; s/+node2[^<]*//"
    lab.run("node1", sed(asking, f"{MOM_PRIV}/jobs/1.node1.JB"))
    short = sed('s/"epilogue": 120/"epilogue": 3/', f"{MOM_PRIV}/epilogue")
    restore = sed('s/"epilogue": 3/"epilogue": 120/', f"{MOM_PRIV}/epilogue")
    setting = f"echo '$prologalarm {alarm}' >>{MOM_PRIV}/config"
    with (
        lab.policy("node1", "max_grace: 2m"),
        lab.changed("node1", short, restore),
        lab.changed("node1", setting, sed("/prologalarm/d", f"{MOM_PRIV}/config")),
    ):
        script = f"listener {space}/saver --detach --save 4"
        assert moms[0].job(captured("two-node", "prologue"), script) == 0
        assert moms[0].order(hook=captured("two-node", "epilogue"), forked=True) == 0
        if alarm == 300:
            assert space.listener("saver").heard == ["TERM", "saved"]
        else:
            (fault,) = until(lambda: events(lab.closed_record("node1", "1"), "fault"))
            assert "$prologalarm" in fault["error"]
    assert leftover(lab.closed_record("node1", "1"), space.listener("saver"))["signal"] == "TERM"


def waiters(lab):
    return lab.run(
        "node1", "ps -eo pid=,args= | awk '$2 == \"jobreaper-waiter\" {print $1}'"
    ).split()


@pytest.mark.parametrize(("ending", "status"), [("exit 7", 7), ("kill -SEGV $$", -11)])
def test_the_session_is_warned_before_the_starter_leaves(lab, moms, space, ending, status):
    script = f"""{left_behind(space, "saver")}; {left_behind(space, "deaf", "--own-group")}
        listener {space}/daemon --detach --save 0; {ending}"""
    assert moms[0].job(captured("array", "prologue"), script) == status
    saver, deaf, daemon = map(space.listener, ("saver", "deaf", "daemon"))
    assert (saver.heard, deaf.heard, deaf.alive) == (["TERM", "saved"], ["TERM", "CONT"], False)
    assert (daemon.alive, daemon.heard) == (True, [])
    assert moms[0].order(hook=captured("array", "epilogue"), forked=True) == 0
    record = lab.closed_record("node1", "16[3].node1")
    assert (record["how"], record["fates"]["ended"]) == ("exited", 3)
    assert "the script has ended" in lab.run("node1", "jobreaper show '16[3].node1'")


def test_in_observe_mode_the_session_is_only_recorded(lab, moms, space):
    with lab.policy("node1", "mode: observe"):
        assert moms[0].job(captured("array", "prologue"), left_behind(space, "saver")) == 0
    saver = space.listener("saver")
    assert (saver.alive, saver.heard) == (True, [])
    lab.run("node1", f"kill -KILL {saver.pid}")  # as the MOM would
    assert moms[0].order(hook=captured("array", "epilogue"), forked=True) == 0
    assert leftover(lab.closed_record("node1", "16[3].node1"), saver)["fate"] == "observed"


def test_a_broken_warning_leaves_the_exit_status_and_no_waiter(lab, moms, space):
    fault = "def warn(*arguments, **keywords): raise RuntimeError"
    with lab.sabotaged("node1", "lifecycle/before_kill.py", fault):
        script = f"{left_behind(space, 'saver')}; exit 7"
        assert moms[0].job(captured("array", "prologue"), script) == 7
    assert moms[0].order(hook=captured("array", "epilogue"), forked=True) == 0
    assert events(lab.closed_record("node1", "16[3].node1"), "fault")
    assert events(lab.closed_record("node1", "16[3].node1"), "unchecked")
    assert space.listener("saver").heard == ["TERM", "saved"]
    assert moms[0].job(captured("two-node", "prologue"), "true") == 0
    assert moms[0].order(hook=captured("two-node", "epilogue"), forked=True) == 0
    until(lambda: not waiters(lab) and not lab.run("node1", "find /run/jobreaper -type p"))


def test_only_a_job_whose_sessions_were_all_seen_has_left_none_behind(lab, moms, space):
    def shown(script, *, with_task=False):
        lab.run("node1", "rm -rf /var/spool/jobreaper")
        moms[0].job(captured("array", "prologue"), script)
        if with_task:
            assert moms[0].run("16[3].node1", "true") == 0
        assert moms[0].order(hook=captured("array", "epilogue"), forked=True) == 0
        lab.closed_record("node1", "16[3].node1")
        return lab.run("node1", "jobreaper show '16[3].node1'")

    assert "none left behind" in shown("true")
    assert "none seen" in shown("true", with_task=True)
    assert "none seen" in shown("kill -KILL $PPID")  # the starter
    with lab.sabotaged("node1", "schedulers/torque/session.py", "raise SystemExit(1)"):
        assert "killed what was in it unseen" in shown("sleep 300 &")


def test_the_grace_ends_before_the_walltime(lab, moms, space):
    text = (SAMPLES / "sister.JB.xml").read_text()  # its hour is up, and the MOM has yet to poll
    text = text.replace("1798194828", str(int(lab.run("node1", "date +%s")) - 3600))
    lab.write("node1", f"{MOM_PRIV}/jobs/1.node1.JB", text.replace("+node2/0", ""))
    with lab.policy("node1", "stages: [{signal: TERM, wait: 1h}, {signal: KILL, wait: 5}]"):
        script = f"{left_behind(space, 'deaf', '')}; exit 7"
        assert moms[0].job(captured("two-node", "prologue"), script) == 7
    assert moms[0].order(hook=captured("two-node", "epilogue"), forked=True) == 0
    record = lab.closed_record("node1", "1.node1")
    assert [fault["limit"] for fault in events(record, "fault")] == ["TimeLimit"]
    assert leftover(record, space.listener("deaf"))["signal"] == "KILL"


@pytest.mark.parametrize(
    ("sample", "counts", "expected"),
    [
        ("array", (8, 11), ("16[3].node1", "arr-3", "batch", 0)),
        ("newline-in-account", (8, 11), ("17.node1", "acct", "batch", 0)),
        ("interactive", (8, 11), ("33.node1", "inter", "batch", 265)),
        ("prologue-failed", (8, 11), ("24.node1", "prologue+exit1", "batch", -2)),
        pytest.param(
            "two-node", (7, 10), ("1.node1", "plain", "batch", 7), id="Torque 2.5 and 4.2"
        ),
        pytest.param("two-node", (3, 10), ("1.node1", "", "", 7), id="OpenPBS"),
    ],
)
def test_argument_forms(lab, moms, space, sample, counts, expected):
    prologue = captured(sample, "prologue", count=counts[0])
    assert moms[0].job(prologue, f"listener {space}/daemon --detach --save 0") == 0
    assert moms[0].order(hook=captured(sample, "epilogue", count=counts[1]), forked=True) == 0
    (record,) = lab.records("node1", expected[0])
    assert tuple(record[key] for key in ("job", "name", "queue", "exit_status")) == expected
    assert space.listener("daemon").heard == ["TERM", "saved"]


def test_a_sister_returns_before_its_stages_end_and_they_spare_the_rerun(lab, moms, space):
    sister = moms[1]
    put_job_file(lab, "node2", "sister.JB.xml")
    with lab.policy("node2", "stages: [{signal: TERM, wait: 1h}, {signal: KILL, wait: 5}]"):
        sister.order(hook=captured("two-node", "prologue.parallel"))
    sister.run("1.node1", f"listener {space}/old --detach")
    assert sister.order(hook=captured("two-node", "epilogue.parallel")) == 0
    sister.order(hook=captured("two-node", "prologue.parallel"))
    sister.run("1.node1", f"listener {space}/new --detach --save 0")
    until(lambda: space.listener("old").heard)
    lab.run("node2", f"kill -KILL {space.listener('old').pid}")
    until(lambda: [each["state"] for each in lab.records("node2", "1")] == ["ended", "running"])
    assert (space.listener("new").alive, space.listener("new").heard) == (True, [])
    sister.order(hook=captured("two-node", "epilogue.parallel"))
    lab.closed_record("node2", "1")
    assert space.listener("new").heard == ["TERM", "saved"]


@pytest.mark.parametrize("plant", ["mkfifo", "ln -s /etc/shadow", "echo login >"])
def test_the_node_file_is_never_opened(lab, moms, space, plant):
    lab.run("ana@node1", f"{plant} {space}/nodes")
    put_job_file(lab, "node1", "superior.JB.xml")
    prologue, epilogue = (captured("two-node", hook) for hook in ("prologue", "epilogue"))
    for call in (prologue, epilogue):
        call["env"]["PBS_NODEFILE"] = f"{space}/nodes"
    moms[0].job(prologue, f"listener {space}/daemon --detach --save 0")
    assert moms[0].order(hook=epilogue) == 0
    assert lab.closed_record("node1", "1")["nodes"] == ["node1", "node2"]
    assert space.listener("daemon").heard == ["TERM", "saved"]


def held_up(lab, space):
    """The library waits at its import until `space.proceed()`, as on a slow file system."""
    gate = f"import os; os.system({space.pause()!r})"
    return lab.sabotaged("node2", "schedulers/torque/hook.py", gate)


def test_a_late_epilogue_spares_the_rerun(lab, moms, space):
    sister = moms[1]
    sister.order(hook=captured("two-node", "prologue.parallel"))
    sister.run("1.node1", f"listener {space}/old --detach --save 0")
    with held_up(lab, space):
        assert sister.order(hook=captured("two-node", "epilogue.parallel")) == 0
        space.reach("go")
    sister.run("1.node1", f"listener {space}/early --detach")  # it gets the old attempt's tag
    sister.order(hook=captured("two-node", "prologue.parallel"))
    sister.run("1.node1", f"listener {space}/new --detach")
    space.proceed()
    until(lambda: [each["state"] for each in lab.records("node2", "1")] == ["ended", "running"])
    assert space.listener("old").heard == ["TERM", "saved"]
    for listener in map(space.listener, ("early", "new")):
        assert (listener.alive, listener.heard) == (True, [])
        lab.run("node2", f"kill -KILL {listener.pid}")


def test_a_late_prologue_is_recorded_and_its_tasks_are_still_found(lab, moms, space):
    sister = moms[1]
    with held_up(lab, space):
        assert sister.order(hook=captured("two-node", "prologue.parallel")) == 0
        space.reach("go")
    sister.run("1.node1", f"listener {space}/daemon --detach --save 0")
    space.proceed()
    until(lambda: [record for record in lab.records("node2", "1") if events(record, "fault")])
    sister.order(hook=captured("two-node", "epilogue.parallel"))
    lab.closed_record("node2", "1")
    assert space.listener("daemon").heard == ["TERM", "saved"]


def test_a_sites_hook_has_no_child_of_ours_to_wait_for(lab, moms, space):
    site_hook = f"{MOM_PRIV}/jobreaper-site/epilogue.parallel"
    script = f"#!/bin/sh\nread -r them </proc/$$/task/$$/children; echo $them >{space}/children\n"
    lab.write("node2", site_hook, script, "700")
    assert moms[1].order(hook=captured("two-node", "epilogue.parallel")) == 0
    lab.run("node2", f"rm {site_hook}")
    assert space.outside("children").read_text() == "\n"


def test_openpbs_learns_only_at_the_end_that_a_queue_is_observed(lab, moms, space):
    observe = "jobreaper install torque --queue batch --observe"
    with lab.changed("node1", observe, "jobreaper install torque"):
        moms[0].job(captured("two-node", "prologue", count=3), f"listener {space}/daemon --detach")
        moms[0].order(hook=captured("two-node", "epilogue", count=10), forked=True)
    assert (space.listener("daemon").alive, space.listener("daemon").heard) == (True, [])
    assert lab.closed_record("node1", "1")["fates"]["observed"] == 1
    lab.run("node1", f"kill -KILL {space.listener('daemon').pid}")


def test_a_first_nodes_prologue_under_the_main_mom_moves_nothing(lab, moms):
    assert moms[0].order(hook=captured("two-node", "prologue")) == 0
    (record,) = until(lambda: lab.records("node1", "1"))
    assert events(record, "start")[0]["tracking"]["cgroup"] == ""


def test_an_epilogue_alone_and_then_again(lab, moms, space):
    """Case 18."""
    put_job_file(lab, "node1", "superior.JB.xml")
    moms[0].run("1.node1", f"listener {space}/daemon --detach --save 0")
    for _ in range(2):
        assert moms[0].order(hook=captured("two-node", "epilogue"), forked=True) == 0
    (record,) = lab.records("node1", "1")
    assert (record["state"], record["leftovers"][0]["evidence"][0]) == ("ended", "environment")
    assert space.listener("daemon").heard == ["TERM", "saved"]


@pytest.mark.parametrize(
    ("module", "step"),
    [
        ("kernel/tag.py", "apply"),
        ("lifecycle/job_start.py", "_baseline"),
        ("state/job_files.py", "save"),
    ],
)
def test_a_prologue_that_dies_midway_does_not_hide_the_job(lab, moms, space, module, step):
    death = f"""import os
def {step}(*given, real={step}, **options):
    real(*given, **options)
    if os.getuid() == 0:  # the starter tags too
        os.kill(os.getpid(), 9)"""
    put_job_file(lab, "node1", "superior.JB.xml")
    with lab.sabotaged("node1", module, death):
        assert moms[0].job(captured("two-node", "prologue"), f"strays leave {space}/first") == 0
    assert space.strays("first") == "14 of 14"
    assert moms[0].order(hook=captured("two-node", "epilogue"), forked=True) == 0
    assert space.strays("first") == "0 of 14"
    record = lab.closed_record("node1", "1")
    assert len(events(record, "start")) == 1
    assert "the prologue did not finish" in events(record, "fault")[0]["error"]


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("on_sister", [False, True], ids=["first node", "sister"])
def test_a_prologue_that_is_killed_is_run_again(lab, moms, space, when, on_sister):
    node, mom, twin = NODES[on_sister], moms[on_sister], ".parallel" * on_sister
    put_job_file(lab, node, "sister.JB.xml" if on_sister else "superior.JB.xml")
    prologue = captured("two-node", f"prologue{twin}")
    stray = f"env -i $(which listener) {space}/daemon --detach --save 0"
    patient = sed("s/^PATIENCE = .*/PATIENCE = 20/", f"{MOM_PRIV}/prologue{twin}")
    with (
        lab.changed(node, patient, "jobreaper install torque"),
        lab.sabotaged(node, "lifecycle/job_start.py", killed_once(space, when)),
    ):
        if on_sister:
            mom.order(hook=prologue)
            mom.run("1.node1", stray)
        else:
            mom.job(prologue, stray)
    mom.order(hook=captured("two-node", f"epilogue{twin}"), forked=not on_sister)
    record = lab.closed_record(node, "1")
    assert "tag" in leftover(record, space.listener("daemon"))["evidence"]
    assert space.listener("daemon").heard == ["TERM", "saved"]
    assert len(lab.records(node, "1")) == len(events(record, "start")) == 1


def test_a_prologue_that_wakes_after_the_epilogue_does_not_reopen_the_job(lab, moms, space):
    stall = f"""def _baseline(job, policy, tree, real=_baseline):
    if tree:
        os.system({space.pause()!r})
    return real(job, policy, tree)"""
    with lab.sabotaged("node1", "lifecycle/job_start.py", stall):
        assert moms[0].job(captured("two-node", "prologue"), "true") == 0
        assert moms[0].order(hook=captured("two-node", "epilogue"), forked=True) == 0
    space.proceed()
    until(lambda: "prologue was late" in lab.run("node1", "jobreaper show 1"))
    lab.run("node1", "jobreaper sweep")
    (record,) = lab.records("node1", "1")
    assert (len(events(record, "start")), record["exit_status"]) == (1, 7)
    assert lab.run("node1", "ls /run/jobreaper/jobs") == ""


def test_an_epilogue_alone_only_observes_a_job_that_began_before_the_wiring(lab, moms, space):
    put_job_file(lab, "node1", "superior.JB.xml")
    earlier = "s|<start_time>[0-9]*|<start_time>'$(($(date +%s) - 10))'|"
    lab.run("node1", f"sed -i '{earlier}' {MOM_PRIV}/jobs/*")
    moms[0].run("1.node1", f"listener {space}/daemon --detach --save 0")
    lab.run("node1", "touch /var/lib/jobreaper/torque.json")
    assert moms[0].order(hook=captured("two-node", "epilogue"), forked=True) == 0
    daemon = space.listener("daemon")
    assert (lab.closed_record("node1", "1")["fates"]["observed"], daemon.heard) == (1, [])
    lab.run("node1", f"kill -KILL {daemon.pid}")


def test_an_epilogue_alone_says_why_it_only_observed(lab, moms):
    with lab.policy("node1", "stagez: 1"):
        moms[0].order(hook=captured("two-node", "epilogue"), forked=True)
    assert "stagez" in events(lab.closed_record("node1", "1"), "fault")[0]["error"]


def test_hooks_that_come_twice(lab, moms):
    """Case 18."""
    assert moms[0].job(captured("two-node", "prologue"), "true", times=2) == 0
    for _ in range(2):
        assert moms[0].order(hook=captured("two-node", "epilogue"), forked=True) == 0
    (record,) = lab.records("node1", "1")
    kinds = [event["event"] for event in record["events"]]
    # The stand-in keeps no log, so an `order` says that the cause is not known.
    assert [kind for kind in kinds if kind != "testimony"] == ["start", "order", "end"]


def test_a_prologue_alone_is_closed_by_sweep_once_the_mom_has_dropped_the_job(lab, moms, space):
    """Case 18."""
    put_job_file(lab, "node1", "superior.JB.xml")
    moms[0].job(captured("two-node", "prologue"), f"listener {space}/daemon --detach --save 0")
    lab.run("node1", "jobreaper sweep")
    assert space.listener("daemon").heard == []
    lab.run("node1", f"rm {MOM_PRIV}/jobs/*; jobreaper sweep")
    assert space.listener("daemon").heard == ["TERM", "saved"]
    assert lab.closed_record("node1", "1")["how"] == "supervisor-lost"


def test_sweep_leaves_a_sister_whose_job_file_has_yet_to_come(lab, moms):
    lab.run("node2", f"mkdir {MOM_PRIV}/jobs")
    moms[1].order(hook=captured("two-node", "prologue.parallel"))
    until(lambda: lab.records("node2", "1"))
    assert lab.run("node2", "jobreaper sweep") == ""
    assert lab.records("node2", "1")[0]["state"] == "running"


def test_a_prologue_alone_is_closed_by_the_next_attempt(lab, moms):
    """Case 18: a sister gets no epilogue when the first node's prologue fails."""
    for _ in range(3):
        assert moms[1].order(hook=captured("two-node", "prologue.parallel")) == 0
    states = ["stale", "stale", "running"]
    until(lambda: [record["state"] for record in lab.records("node2", "1")] == states)


@pytest.mark.parametrize("ago", [0, 0.01], ids=["from the epilogue", "from a sweep"])
def test_a_sister_that_never_heard_of_the_end_reaps_on_word_of_that_very_run(lab, moms, space, ago):
    assert moms[1].order(hook=captured("two-node", "prologue.parallel")) == 0
    put_job_file(lab, "node2", "sister.JB.xml")
    assert moms[1].run("1.node1", f"env -i $(which listener) {space}/log --detach --save 0") == 0
    listener = space.listener("log").ready()
    tell_of_an_end(lab, "node2", "1", "1" * 32, ago)
    hang = "def job_file(*_): __import__('signal').pause()"
    with lab.sabotaged("node2", "schedulers/torque/mom.py", hang):
        tell_of_an_end(lab, "node2", "1", "0" * 32, ago)
    assert "could not be read" in events(lab.records("node2", "1")[0], "fault")[0]["error"]
    assert (listener.alive, listener.heard) == (True, [])
    tell_of_an_end(lab, "node2", "1", "0" * 32, ago)
    assert listener.heard == ["TERM", "saved"]


def leave_on_untold_sister(lab, moms, space):
    """A task on a MOM that has no starter to tag it."""
    config = f"{MOM_PRIV}/config"
    with lab.changed("node2", f"mv {config} {config}.away", f"mv {config}.away {config}"):
        assert moms[1].order(hook=captured("two-node", "prologue.parallel")) == 0
        until(lambda: lab.records("node2", "1"))
    put_job_file(lab, "node2", "sister.JB.xml")
    return leave_untagged(moms[1], space, "log")


def leave_untagged(mom, space, name):
    command = ["/usr/local/bin/listener", f"{space}/{name}", "--detach", "--save", "0"]
    assert mom.order(run=command, env={"PBS_JOBID": "1.node1", "PBS_JOBCOOKIE": "0" * 32}) == 0
    return space.listener(name).ready()


@pytest.mark.parametrize("observe", [False, True])
def test_that_word_reaps_by_the_cookie_as_the_sisters_epilogue_would(lab, moms, space, observe):
    listener = leave_on_untold_sister(lab, moms, space)
    fates = tell_of_an_end(lab, "node2", "1", "0" * 32, 0, observe=observe)
    assert listener.heard == ["TERM", "saved"]
    assert (fates["ended"], fates["observed"]) == (1, 0)
    lab.closed_record("node2", "1")


def test_where_the_starter_tags_every_task_the_cookie_alone_brings_no_signal(lab, moms, space):
    assert moms[1].order(hook=captured("two-node", "prologue.parallel")) == 0
    put_job_file(lab, "node2", "sister.JB.xml")
    until(lambda: '"trust_marks": false' in lab.call("node2", "cat /run/jobreaper/jobs/*").stdout)
    assert moms[1].run("1.node1", f"listener {space}/task --detach --save 0") == 0
    copy = leave_untagged(moms[1], space, "copy")
    tell_of_an_end(lab, "node2", "1", "0" * 32, 0)
    assert (space.listener("task").heard, copy.alive, copy.heard) == (["TERM", "saved"], True, [])
    lab.run("node2", f"kill -KILL {copy.pid}")


def test_that_word_reaps_on_a_sister_that_was_wired_by_hand(lab, moms, space):
    each = "for notes in {/etc/jobreaper-wiring,/var/lib/jobreaper}/torque.json; do"
    away, back = f"{each} mv $notes $notes.away; done", f"{each} mv $notes.away $notes; done"
    with lab.changed("node2", away, back):
        listener = leave_on_untold_sister(lab, moms, space)
        tell_of_an_end(lab, "node2", "1", "0" * 32, 0)
    assert listener.heard == ["TERM", "saved"]


def test_that_word_spares_a_later_run_with_the_same_cookie(lab, moms, space):
    earlier = leave_on_untold_sister(lab, moms, space)
    ended = time.clock_gettime(time.CLOCK_BOOTTIME)
    until(lambda: time.clock_gettime(time.CLOCK_BOOTTIME) > ended + 0.05)  # some ticks on
    later = leave_untagged(moms[1], space, "later")
    tell_of_an_end(lab, "node2", "1", "0" * 32, f"proc.uptime() - {ended + 0.02}")
    assert earlier.heard == ["TERM", "saved"]
    assert (later.alive, later.heard) == (True, [])
    lab.run("node2", f"kill -KILL {later.pid}")


@pytest.mark.parametrize("change", ["install torque --observe", "uninstall torque"])
def test_that_word_only_observes_on_a_sister_that_has_been_set_to(lab, moms, space, change):
    listener = leave_on_untold_sister(lab, moms, space)
    with lab.changed("node2", f"jobreaper {change}", "jobreaper install torque"):
        fates = tell_of_an_end(lab, "node2", "1", "0" * 32, 0)
    assert fates == {"stuck": 0, "spared": 0, "observed": 1, "ended": 0}
    record = lab.closed_record("node2", "1")
    assert "observed" in [each["fate"] for each in events(record, "leftover")]
    assert (listener.alive, listener.heard) == (True, [])
    lab.run("node2", f"kill -KILL {listener.pid}")


@pytest.mark.parametrize("addition", ["raise ImportError", "import os; os.kill(os.getpid(), 9)"])
def test_with_a_broken_library_the_sites_hook_runs_and_its_status_counts(
    lab, moms, space, addition
):
    site_hook = f"{MOM_PRIV}/jobreaper-site/epilogue.parallel"
    with lab.sabotaged("node2", "__init__.py", addition):
        assert moms[1].order(hook=captured("two-node", "epilogue.parallel")) == 0
        lab.write("node2", site_hook, f"#!/bin/sh\necho $# $1 >{space}/call; exit 3\n", "700")
        assert moms[1].order(hook=captured("two-node", "epilogue.parallel")) == 3
    lab.run("node2", f"rm {site_hook}")
    assert space.outside("call").read_text() == "11 1.node1\n"


@pytest.mark.parametrize("fault", FAULTS)
def test_with_no_python_the_sites_hook_and_the_task_still_run(lab, moms, space, fault):
    site_hook = f"{MOM_PRIV}/jobreaper-site/prologue.parallel"
    with broken_python(lab, "node2", fault):
        assert moms[1].order(hook=captured("two-node", "epilogue.parallel")) == 0
        lab.write("node2", site_hook, "#!/bin/sh\nexit 3\n", "700")
        assert moms[1].order(hook=captured("two-node", "prologue.parallel")) == 3
        lab.run("node2", f"chmod g+w {site_hook}")
        assert moms[1].order(hook=captured("two-node", "prologue.parallel")) == 0
        moms[1].run("1.node1", f"touch {space}/ran")
        space.reach("ran")
    lab.run("node2", f"rm {site_hook}")


@pytest.mark.parametrize("count", [1, 2])
def test_a_call_that_is_cut_short_does_no_harm(moms, count):
    assert moms[0].order(hook=captured("two-node", "epilogue", count=count), forked=True) == 0


@pytest.mark.parametrize(("damage", "check"), doctor.TORQUE_FAULTS)
def test_doctor_finds_the_fault_and_its_command_mends_it(lab, damage, check):
    lab.run("node1", f"chmod 500 {MOM_PRIV}/prologue")  # as Torque's manual has it
    doctor.make_sound(lab, "node1")
    doctor.found_and_mended(lab, "node1", f"cd {MOM_PRIV} && {damage}", check)
