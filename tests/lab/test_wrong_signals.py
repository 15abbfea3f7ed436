"""Under `run` and a stand-in MOM, what looks like a job's and must get no signal."""

import itertools
import json
import os

import pytest

from tests.conftest import running_lab
from tests.lab.cluster import POLICY, QUICK_POLICY, bystander
from tests.lab.torque.batch import MOM_PRIV
from tests.lab.wrong_signals import (
    AS_ROOT,
    REAPED,
    Daemon,
    Services,
    atd,
    end_all,
    is_running,
    let_ana_become_root,
    listeners_of,
    running,
    stray,
    touched,
    verdict_on,
    work,
)
from tests.support import REPOSITORY, until

SAMPLES = REPOSITORY / "tests/lab/torque/samples"
JOBS = f"{MOM_PRIV}/jobs"
_numbers = itertools.count(1)


class Job:
    """One of ana's, on node1 alone. The hooks' calls are those captured from Torque."""

    def __init__(self, queue="batch", task=""):
        number = next(_numbers)
        self.queue = queue
        self.label = f"{number}{task}.node1"
        self.cookie = f"{number:032}"

    def call(self, hook, count=None):
        lines = (SAMPLES / "hooks.array.jsonl").read_text().splitlines()
        call = next(each for each in map(json.loads, lines) if each["hook"] == hook)
        changes = {"16[3].node1": self.label, "batch": self.queue}
        argv = [changes.get(word, word) for word in call["argv"]]
        return {**call, "argv": argv[: count and count + 1]}

    def environment(self):
        return {"PATH": "/usr/bin", "PBS_JOBID": self.label, "PBS_JOBCOOKIE": self.cookie}

    def xml(self):
        text = (SAMPLES / "superior.JB.xml").read_text().replace("+node2/0", "")
        return text.replace("1.node1", self.label).replace("0" * 32, self.cookie)


class Mom(Daemon):
    """The stand-in, under the real one's name. Its orders come by a FIFO, so a job can restart it.

    It serves one order at a time. So a job's script returns, and the job lasts until `end`.
    """

    def __init__(self, lab):
        self._space = space = lab.workspace()
        os.mkfifo(space.outside("orders"))
        lab.run("node1", "ln -sf /usr/bin/python3 /tmp/pbs_mom")
        stand_in = f"/tmp/pbs_mom {lab.folder}/../scripts/torque/stand_in_mom.py"
        script = f"echo $$ >/run/pbs_mom.pid; exec {stand_in} <>{space}/orders >{space}/answers"
        start = f"rm -f {space}/answers; setsid -f {space.script('mom', script)}"
        super().__init__(lab, "node1", start, "/run/pbs_mom.pid")

    def _answers(self):
        path = self._space.outside("answers")
        return path.read_text().split() if path.exists() else []

    def send(self, **order):
        until(self._answers)
        self._space.outside("orders").write_text(json.dumps(order) + "\n")

    def order(self, **order):
        count = len(until(self._answers))
        self.send(**order)
        assert until(lambda: self._answers()[count:]) == ["0"]

    def script_order(self, job, script, prologue_arguments=None):
        hook = job.call("prologue", prologue_arguments)
        return {"hook": hook, "run": ["/bin/sh", "-c", script], "env": job.environment()}

    def put_file(self, job, text=None):
        self._lab.write("node1", f"{JOBS}/{job.label}.JB", text or job.xml())

    def start(self, job, script):
        self.put_file(job)
        self.order(**self.script_order(job, script))

    def end(self, job):
        self.order(hook=job.call("epilogue"), forked=True)
        self.drop(job)

    def drop(self, job):
        self._lab.run("node1", f"rm '{JOBS}/{job.label}.JB'")


@pytest.fixture(scope="module")
def lab():
    with running_lab("bare") as lab:
        lab.write("node1", POLICY, QUICK_POLICY)
        lab.write("node1", f"{MOM_PRIV}/config", "$pbsserver node1\n")
        let_ana_become_root(lab, "node1")
        yield lab


@pytest.fixture
def space(lab):
    workspace = lab.workspace()
    with bystander(lab, "ana@node1"):
        yield workspace
    end_all(lab, "node1", workspace)


@pytest.fixture
def mom(lab):
    """Every queue is enforced."""
    lab.run("node1", f"mkdir -p {JOBS} && jobreaper install torque")
    with running(Mom(lab)) as mom:
        yield mom
    lab.run("node1", f"jobreaper uninstall torque; rm -rf {JOBS} /run/jobreaper/jobs/*")


def test_roots_run_restarts_sshd_cron_and_atd(lab, space):
    with Services(lab, "node1", space) as services:
        job = space.script("job", f"{stray(space)}; {services.restart_script()}; {space.pause()}")
        run = lab.start("node1", f"jobreaper run {job}")
        space.reach("go")
        services.start_work()
        space.proceed()
        assert run.wait(60) == 0
        lab.call("node1", "jobreaper sweep")
        assert services.touched() == {}
    assert space.listener("stray").heard == REAPED


@pytest.mark.parametrize("way", AS_ROOT)
def test_her_job_restarts_sshd_cron_and_atd(lab, mom, space, way):
    job = Job()
    with Services(lab, "node1", space) as services:
        mom.start(job, f"{stray(space)}; {AS_ROOT[way]} {services.restart_script()}")
        services.start_work()
        mom.end(job)
        lab.call("node1", "jobreaper sweep")
        assert services.touched() == {}
    assert space.listener("stray").heard == REAPED


@pytest.mark.parametrize("way", AS_ROOT)
def test_her_job_restarts_the_mom(lab, mom, space, way):
    lab.run("node1", "jobreaper uninstall torque --queue stock")
    first, wired, unwired = Job(), Job(), Job("stock")
    script = f"{stray(space)}; {AS_ROOT[way]} {mom.restart_script(space)}; touch {space}/done"
    mom.put_file(first)
    mom.send(**mom.script_order(first, script))
    space.reach("done")
    restarted = mom.pid
    mom.start(wired, stray(space, "wired"))
    mom.start(unwired, stray(space, "unwired"))
    later = [space.listener(name) for name in ("wired", "unwired")]
    mom.send(hook=first.call("epilogue"), forked=True)
    lab.closed_record("node1", first.label)
    lab.call("node1", "jobreaper sweep")
    assert (is_running(lab, "node1", restarted), touched(later)) == (True, {})
    assert space.listener("stray").heard == REAPED

    mom.send(hook=wired.call("epilogue"), forked=True)
    record = lab.closed_record("node1", wired.label)
    assert touched(later) == {"wired": REAPED}
    assert "tag" in record["leftovers"][0]["evidence"]  # its own, in place of the first job's


@pytest.mark.parametrize("job_file", [None, "binary"], ids=["cookie known", "cookie not known"])
def test_a_driver_that_keeps_its_childs_id_in_pbs_jobid(lab, mom, space, job_file):
    lab.run("node1", "jobreaper uninstall torque --queue stock")
    driver, child = Job("stock"), Job()
    mom.put_file(child, job_file)
    mom.order(**mom.script_order(child, stray(space)))
    mom.start(driver, f"PBS_JOBID={child.label}; ({work(space, 'driver')}) &")
    drivers = listeners_of(space, "driver")
    mom.end(child)
    lab.call("node1", "jobreaper sweep")
    assert touched(drivers) == {}
    assert space.listener("stray").heard == REAPED


def test_what_a_job_hands_to_at_gets_no_signal(lab, mom, space):
    job, task = Job(), space.script("task", work(space, "task"))
    with running(atd(lab, "node1")):
        mom.start(job, f"{stray(space)}; at -M -f {task} now")
        tasks = listeners_of(space, "task")
        mom.end(job)
        lab.call("node1", "jobreaper sweep")
    assert touched(tasks) == {}
    assert space.listener("stray").heard == REAPED


def lose_job(mom, space, queue):
    """As after `momctl -c`. Gives what the job has left."""
    job = Job(queue)
    mom.start(job, stray(space, queue))
    mom.drop(job)
    return space.listener(queue)


@pytest.mark.parametrize("option", ["--queue second", ""], ids=["one queue", "all"])
def test_after_uninstall_sweep_leaves_what_a_lost_job_left(lab, mom, space, option):
    wired = lose_job(mom, space, "batch")
    if not option:
        lab.run("node1", "jobreaper sweep")
    unwired = lose_job(mom, space, "second")
    lab.run("node1", f"jobreaper uninstall torque {option}")
    lab.call("node1", "jobreaper sweep; jobreaper sweep")
    assert touched([unwired]) == {}
    assert wired.heard == REAPED


@pytest.fixture
def openpbs(lab):
    with lab.changed("node1", "touch /etc/pbs.conf", "rm /etc/pbs.conf"):
        yield


def start_subjob(mom, space, name="stray"):
    """OpenPBS does not tell the prologue the queue, and its job files are binary."""
    job = Job(task="[3]")
    mom.put_file(job, "binary")
    mom.order(**mom.script_order(job, stray(space, name), prologue_arguments=3))
    return job


@pytest.mark.parametrize(
    ("new_name", "verdict"),
    [(None, "live"), ("a3f09c.JB", "unknown")],
    ids=["as OpenPBS names it", "a name that we do not know"],
)
def test_sweep_leaves_a_subjob_that_still_has_its_file(lab, openpbs, mom, space, new_name, verdict):
    job = start_subjob(mom, space)
    left = space.listener("stray")
    if new_name:
        lab.run("node1", f"mv '{JOBS}/{job.label}.JB' {JOBS}/{new_name}")
    lab.call("node1", "jobreaper sweep")
    assert touched([left]) == {}
    assert verdict_on(lab, "node1", left.pid) == verdict
    lab.run("node1", f"rm {JOBS}/*; jobreaper sweep")
    assert left.heard == REAPED


@pytest.mark.parametrize("options", ["--queue test --observe", "--queue test"])
def test_a_lost_job_of_no_known_queue_is_reaped_only_if_all_are_enforced(
    lab, openpbs, mom, space, options
):
    mom.drop(start_subjob(mom, space, "enforced"))
    lab.run("node1", "jobreaper sweep")
    lab.run("node1", f"jobreaper uninstall torque && jobreaper install torque {options}")
    mom.drop(start_subjob(mom, space))
    lab.call("node1", "jobreaper sweep; jobreaper sweep")
    assert touched([space.listener("stray")]) == {}
    assert space.listener("enforced").heard == REAPED


def test_a_large_uid_is_a_persons_unless_the_nodes_passwd_holds_it(lab, space):
    uids = {"service": 64999, "nobody": 65534, "directory": 1_500_000_123}
    add = f"echo service:x:{uids['service']}:65534::/:/usr/sbin/nologin >>/etc/passwd"
    rule = "rules: {old: {program: helper, max_age: 1ms, action: reap}}"
    with lab.changed("node1", add, "sed -i /^service:/d /etc/passwd"), lab.policy("node1", rule):
        for name, uid in uids.items():
            become = f"setpriv --reuid {uid} --regid 65534 --clear-groups"
            lab.run("node1", f"{become} {stray(space, name)} --name helper")
        verdicts = {name: verdict_on(lab, "node1", space.listener(name).pid) for name in uids}
        lab.run("node1", "jobreaper sweep")
    assert touched(map(space.listener, uids)) == {"directory": REAPED}
    assert verdicts == {"service": "system", "nobody": "system", "directory": "untied"}
