"""What keeps hooks and commands cheap, by counting and not by timing."""

import pytest

from tests.conftest import running_lab
from tests.lab.cluster import POLICY, bystander, events, leftover
from tests.lab.sge.grid import Grid
from tests.lab.slurm.partition import Partition
from tests.support import REPOSITORY, until

HEAVY = {
    "yaml",
    "structlog",
    "psutil",
    "ClusterShell",
    "ctypes",
    "subprocess",
    "hashlib",
    "socket",
    "typing",
}
# Audit hooks outlast a fork, so this hears a hook's children too.
SPY = """
import os, sys
def _note(event, arguments):
    if event == "import" or (event == "os.listdir" and arguments[0] == "/proc"):
        log = os.open("{}", os.O_WRONLY | os.O_APPEND)
        os.write(log, arguments[0].encode() + b"\\n")
        os.close(log)
if sys.argv[1:2] != ["show"]:  # by which the test waits
    sys.addaudithook(_note)
_note("import", ["called-with-" + "".join(sys.argv[1:2])])
"""


def spied_on(lab, space):
    space.outside("heard").touch()
    space.outside("heard").chmod(0o666)
    return lab.sabotaged("node1", "__init__.py", SPY.format(f"{space}/heard"))


def heard(space):
    return space.outside("heard").read_text().split()


def run_under_sge(lab):
    grid = Grid(lab)
    lab.run("node1", "jobreaper install sge")
    grid.await_wrapper("node1")
    until(lambda: not lab.run("node1", "ls /run/jobreaper/jobs"))  # its trial job has ended
    return lambda space: lab.closed_record("node1", grid.submit(space, "true"))


def run_under_slurm(lab):
    slurm = Partition(lab)
    slurm.wire()
    return lambda space: lab.closed_record("node1", slurm.submit(space, "true"))


def run_under_torque(lab):
    lab.run("node1", "mkdir -p /var/spool/torque/mom_priv && jobreaper install torque")

    def run(space):
        call = "PBS_NODENUM=0 /var/spool/torque/mom_priv/{} 7.node1 ana ana job {}"
        lab.run("node1", call.format("prologue", "nodes=1 batch"))
        lab.run("node1", call.format("epilogue", "1 nodes=1 cput=0 batch '' 0"))
        return lab.closed_record("node1", "7")

    return run


@pytest.mark.parametrize(
    ("kind", "wire"),
    [("sge", run_under_sge), ("slurm", run_under_slurm), ("bare", run_under_torque)],
)
def test_the_hooks_of_a_clean_job_load_no_library_that_they_do_not_use(kind, wire):
    with running_lab(kind) as lab:
        lab.write("node1", POLICY, (REPOSITORY / "conf/jobreaper.yaml").read_text())
        run, space = wire(lab), lab.workspace()
        with spied_on(lab, space):
            assert run(space)["exit_status"] == 0
        loaded = set(heard(space))
        assert "jobreaper.lifecycle" in loaded
        assert (
            loaded & {*HEAVY, "jobreaper.reaping.stages", "jobreaper.cluster.other_nodes"} == set()
        )
        assert "called-with-end" not in loaded  # Grid Engine's end helper is a fork


@pytest.fixture(scope="module")
def lab(bare_lab):
    return bare_lab


def test_a_changed_policy_holds_at_once(lab):
    for mode in ("observe", "enforce", "observe"):
        with lab.policy("node1", f"mode: {mode}"):
            for _ in range(2):
                lab.run("node1", "jobreaper run true")
                assert lab.json("node1", "jobreaper list -n 1")[0]["mode"] == mode


def test_no_command_passes_over_proc_once_for_each_job(lab, space):
    jobs = 30
    with bystander(lab, "node1"):
        start = f"jobreaper run sh -c 'echo $PPID >>{space}/keepers; exec sleep 300'"
        lab.run(
            "node1",
            f"for i in $(seq {jobs}); do {start} >/dev/null 2>&1 & echo $!; done >{space}/pids",
        )
        until(lambda: len(lab.call("node1", f"cat {space}/keepers").stdout.split()) == jobs)

        def passes(command):
            space.outside("heard").write_text("")
            lab.call("node1", f"jobreaper {command}")
            return heard(space).count("/proc")

        with spied_on(lab, space):
            counts = [passes(each) for each in ("ps", "ps --json", "sweep", "list")]
            lab.run("node1", f"kill -KILL $(cat {space}/pids)")
            label = f"run-{space.outside('pids').read_text().split()[0]}"
            later = ("ps --rogue", f"reap {label} --force", "sweep --dry-run", "sweep")
            counts += [passes(each) for each in later]
    assert 0 < max(counts) <= 10, counts
    assert lab.json("node1", "jobreaper ps --rogue") == []


def test_the_table_and_the_json_agree(lab, space):
    script = f"listener {space}/hers --detach; setpriv --reuid ben listener {space}/his --detach"
    job = lab.start("node1", f"jobreaper run sh -c '{script}; {space.pause()}'")
    space.reach("go")
    whole = {
        (str(e["pid"]), e["user"], e["verdict"], e["job"] or "-") for e in lab.processes("node1")
    }
    brief = {tuple(line.split()[:4]) for line in lab.run("node1", "jobreaper ps").splitlines()}
    for name in ("hers", "his"):
        pid = str(space.listener(name).pid)
        assert (
            [row for row in brief if row[0] == pid] == [row for row in whole if row[0] == pid] != []
        )
    space.proceed()
    job.wait(60)


@pytest.mark.parametrize("last_pid", ["$(($(cat /proc/sys/kernel/pid_max) - 9))", "$((pid - 9))"])
def test_a_stray_is_found_wherever_the_ring_of_pids_stands(lab, space, last_pid):
    """Forks that a cgroup's limit refuses can turn it to any place, uncounted."""
    script = space.script("job", f"listener {space}/log --detach --save 0; {space.pause()}")
    with lab.without_cgroup_tree("node1"), bystander(lab, "ana@node1"):
        job = lab.start("ana@node1", f"jobreaper run {script}")
        space.reach("go")
        pid = space.listener("log").pid
        lab.run("node1", f"pid={pid}; echo {last_pid} >/proc/sys/kernel/ns_last_pid")
        space.proceed()
        job.wait(60)
    assert space.listener("log").heard == ["TERM", "saved"]


def test_a_crowd_is_read_briefly_and_another_accounts_process_in_it_is_spared(lab, space):
    def logged(name):
        return f"listener {space}/{name} --detach --save 0"

    crowd = "for i in $(seq 150); do sleep 300 & done"
    script = f"{logged('first')}; {crowd}; {logged('last')}; {space.pause()}"
    with bystander(lab, "node1"):
        job = lab.start("node1", f"jobreaper run {space.script('job', script)}")
        space.reach("go")
        path = lab.run("node1", f"grep ^0:: /proc/{space.listener('last').pid}/cgroup")[3:].strip()
        join = f"echo $$ >/sys/fs/cgroup{path}/cgroup.procs"
        lab.run("node1", f"{join}; setpriv --ruid ben {logged('his')}")
        space.proceed()
        job.wait(60)
    (summary,) = lab.json("node1", "jobreaper list -n 1")
    record = lab.json("node1", f"jobreaper show {summary['job']}")[0]
    first, last, his = map(space.listener, ("first", "last", "his"))
    assert (first.heard, last.heard, his.heard) == (["TERM", "saved"], ["TERM", "saved"], [])
    assert (record["fates"]["ended"], record["fates"]["spared"]) == (152, 1)
    assert "tag" in leftover(record, first)["evidence"]
    assert leftover(record, last)["evidence"] == ["cgroup", "ancestry"]
    lab.run("node1", f"kill -KILL {his.pid}")


@pytest.mark.parametrize(("real", "effective"), [("ana", "ana"), ("ben", "ana"), ("ana", "root")])
def test_a_member_of_a_crowd_has_its_real_uid_even_if_its_groups_are_not_read(lab, real, effective):
    sleep = f"setpriv --ruid {real} --euid {effective} sleep 300 >/dev/null 2>&1 & echo $!"
    pid = int(lab.run("node1", sleep))
    until(lambda: lab.run("node1", f"cat /proc/{pid}/comm").strip() == "sleep")
    read = (
        f"from jobreaper.kernel import proc; print(proc.member({pid}, '/', [0, $(id -u ana)]).uid)"
    )
    assert lab.run("node1", f'python -c "{read}"') == lab.run("node1", f"id -u {real}")
    lab.run("node1", f"kill -KILL {pid}")


def test_ps_lists_processes_for_a_user_who_can_start_no_more(lab):
    assert "[jobreaper]" in lab.run("ben@node1", "exec prlimit --nproc=1 jobreaper ps")


def test_a_record_of_very_many_and_very_long_commands_is_bounded(lab, space):
    long_word = "$(head -c 10000 /dev/zero | tr '\\0' 9)"
    script = f"long={long_word}; for i in $(seq 2003); do sleep 0.$long 300 & done"
    with bystander(lab, "node1"):
        lab.run("node1", f"jobreaper run {space.script('job', script)}")
    (summary,) = lab.json("node1", "jobreaper list -n 1")
    record = lab.closed_record("node1", summary["job"])
    assert (record["fates"]["ended"], events(record, "reaped")[0]["omitted"]) == (2003, 1503)
    assert max(len(each["command"]) for each in record["leftovers"]) == 403
    assert int(lab.run("node1", f"stat -c %s {record['record']}")) < 500_000
    assert "1503 more processes are counted" in lab.run("node1", f"jobreaper show {summary['job']}")
