import pytest

from tests.lab import any_host, ends
from tests.lab.cluster import bystander, leftover
from tests.lab.htcondor.pool import ReplayedPool
from tests.support import until

pytestmark = pytest.mark.usefixtures("neighbour")


def escape(space, name="left"):
    """A process that HTCondor loses where it has no cgroups. It leaves on TERM."""
    return f"env -i /usr/local/bin/listener {space}/{name} --detach --save 0"


def sweep(lab, options=""):
    return lab.run("node1", f"jobreaper sweep {options}")


@pytest.mark.parametrize(
    ("universe", "end"), [("vanilla", "removed"), ("local", "exit"), ("vanilla", "exit")]
)
def test_no_stray_survives(lab, pool, space, universe, end):
    is_replayed = isinstance(pool, ReplayedPool)
    if is_replayed and (universe, end) == ("vanilla", "exit"):
        pytest.skip("the other two show all that stand-ins can")
    job = pool.start(f"strays leave {space}/strays; {space.pause()}", universe=universe)
    space.reach("go")
    if end == "removed":
        sweep(lab)
        assert lab.records("node1", job.label)[-1]["state"] == "running"
        assert space.strays() == "14 of 14"
        pool.remove(job)
    else:
        space.proceed()
        pool.wait(job)
    until(lambda: space.strays() == ("14 of 14" if is_replayed else "4 of 14"))
    assert "hook" not in sweep(lab)
    assert space.strays() == "0 of 14"
    (record,) = lab.records("node1", job.label)
    assert record["how"] == ("terminated" if end == "removed" else "exited")


def test_a_job_that_no_sweep_saw_is_reaped_and_not_the_next_in_its_slot(lab, pool, space):
    job = pool.run(f"{escape(space)}; exit 3")
    left = space.listener("left")
    successor = pool.start(f"{escape(space, 'next')}; {space.pause()}")
    space.reach("go")
    assert successor.slot == job.slot
    rogues = lab.call("node1", "jobreaper ps --rogue").stdout
    assert str(left.pid) in rogues and job.label in rogues
    dry = lab.call("node1", "jobreaper sweep --dry-run").stdout
    assert f"job {job.label}: would reap 1 process" in dry
    assert (left.heard, lab.records("node1", job.label)) == ([], [])
    sweep(lab)
    assert (left.alive, left.heard[0]) == (False, "TERM")
    assert (space.listener("next").alive, space.listener("next").heard) == (True, [])
    (record,) = lab.records("node1", job.label)
    assert (record["user"], leftover(record, left)["evidence"]) == ("ana", ["tag"])
    why = lab.why("node1", job.label)
    assert (why["cause"], why["exit_status"]) == ("exit", 3)
    space.proceed()
    pool.wait(successor)
    sweep(lab)
    assert len(lab.records("node1", job.label)) == 1


def test_an_end_between_two_sweeps_is_no_lost_starter(lab, pool, space):
    job = pool.start(f"{space.pause()}; exit 3")
    space.reach("go")
    sweep(lab)
    space.proceed()
    pool.wait(job)
    assert ends.answers(lab, {"it": job.label})["it"]["cause"] == "exit"
    sweep(lab)


def test_a_job_can_ask_for_a_longer_grace(lab, pool, space):
    slow = escape(space).replace("--save 0", "--save 2")  # the policy gives one second
    with lab.policy("node1", "max_grace: 1m"):
        pool.run(slow, environment="JOBREAPER_GRACE=30s")
        sweep(lab)
    assert (space.listener("left").alive, space.listener("left").heard) == (
        False,
        ["TERM", "saved"],
    )


def test_a_killed_starter(lab, pool, space):
    job = pool.start(f"{escape(space)}; {space.pause()}")
    space.reach("go")
    sweep(lab)
    lab.run("node1", f"kill -KILL {job.starter}")
    pool.wait(job)
    if not isinstance(pool, ReplayedPool):  # the schedd would run it again within seconds
        lab.call("ana@node1", f"condor_rm {job.label}")
    assert lab.why("node1", job.label)["cause"] == "supervisor-lost"
    assert space.listener("left").alive
    sweep(lab)
    assert not space.listener("left").alive
    assert lab.why("node1", job.label)["cause"] == "supervisor-lost"


def test_two_schedds_with_the_same_id(lab, pool, space):
    pool.align_schedds()
    with pool.listening(schedd="login") as twin:
        job = pool.run(escape(space))
        assert job.label == twin.label
        assert "still runs" in lab.call("node1", f"jobreaper reap {job.label}").stderr
        sweep(lab)
        assert not space.listener("left").alive
        records = lab.records("node1", job.label)
        states = {record["name"].partition("#")[0]: record["state"] for record in records}
        assert states == {"login": "running", "node1": "ended"}


def test_observing_leaves_it_to_reap(lab, pool, space):
    lab.run("node1", "jobreaper install htcondor --observe")
    job = pool.run(escape(space))
    left = space.listener("left")
    assert "1 observed" in lab.call("node1", "jobreaper sweep").stdout
    assert (left.alive, left.heard) == (True, [])
    lab.run("node1", f"jobreaper reap {job.label}")
    assert not left.alive


def test_reap_needs_no_sweep(lab, pool, space):
    job = pool.start(f"{escape(space)}; {space.pause()}")
    space.reach("go")
    assert "still runs" in lab.call("node1", f"jobreaper reap {job.label}").stderr
    space.proceed()
    pool.wait(job)
    assert space.listener("left").heard == []
    lab.run("ana@node1", f"jobreaper reap {job.label}")
    assert not space.listener("left").alive


def test_a_false_notice_ends_nothing(lab, pool, neighbour):
    """Her own says that her job's starter has gone; his, that her job is his."""
    folder = "/var/lib/jobreaper/htcondor-notices"
    hers = lab.run("node1", f"grep -l '^{neighbour.starter} ' {folder}/2001/*")
    lab.run("ana@node1", f"sed -i 's/^[0-9]* /999999 /' {hers}; mkfifo {folder}/2001/junk")
    his = hers.replace("/2001/", "/2002/")
    lab.run("ben@node1", f"mkdir -m 700 {folder}/2002; echo '999999 1 {neighbour.label}  ' >{his}")
    sweep(lab)
    states = {each["user"]: each["state"] for each in lab.records("node1", neighbour.label)}
    assert states == {"ana": "running", "ben": "ended"}
    assert lab.run("node1", f"find {folder} -mindepth 2") == ""


def test_a_slots_cgroup_and_reap_from_the_submit_host(lab, real_pool, space):
    wire, unwire = (f"jobreaper {verb} htcondor -w node2" for verb in ("install", "uninstall"))
    other_job = real_pool.listening(node="node2")
    with lab.changed("login", wire, unwire), bystander(lab, "ana@node2"), other_job:
        job = real_pool.start(f"{escape(space)}; {space.pause()}", node="node2")
        space.reach("go")
        assert "condor_" in lab.run("node2", f"grep ^0:: /proc/{job.top}/cgroup")
        lab.run("node2", f"kill -KILL {job.starter}")
        lab.run("node1", f"condor_rm {job.label}")  # or the shadow waits for the starter's return
        until(lambda: not lab.run("node1", f"condor_q {job.label} -af JobStatus"))
        assert space.listener("left").alive
        lab.run("node1", f"jobreaper reap {job.label}")
        assert not space.listener("left").alive


def test_another_user_cannot_keep_her_jobs_untagged(lab, pool, space):
    hers = "/var/lib/jobreaper/htcondor-notices/2001"
    sweep(lab)
    lab.run("node1", f"rmdir {hers}")
    lab.run("ben@node1", f"mkdir {hers} {hers}{'0' * 20}")
    sweep(lab)
    pool.run(escape(space))
    sweep(lab)
    assert not space.listener("left").alive


def test_the_owner_gets_her_answer_on_the_login_host(lab, pool, space):
    job = pool.run(f"{escape(space)}; exit 3")
    sweep(lab)
    any_host.check_answers(lab, job.label, "exit")
