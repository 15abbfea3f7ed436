"""What Slurm lets go, under each kind of its process tracking."""

import pytest

from tests.lab.cluster import leftover
from tests.lab.slurm.partition import running_slurm


@pytest.fixture(scope="module", params=["linuxproc", "pgid"])
def lab(request):
    with running_slurm(request.param) as lab:
        yield lab


@pytest.fixture(scope="module", autouse=True)
def _company(slurm):
    with slurm.bystanders():
        yield


@pytest.mark.parametrize(
    ("launch", "end"),
    [
        ("", "exit"),
        ("", "scancel"),
        ("srun -N1 -n1 -w node2", "exit"),
        ("ssh node2", "exit"),
        ("srun -N1 -n1 -w node2 true; ssh node2", "exit"),  # its Prolog is told of node2 alone
        ("ssh node1", "scancel"),
    ],
)
def test_no_stray_is_left(slurm, space, launch, end):
    job = slurm.start(space, f"{launch} strays leave {space}/strays", "-N 2")
    assert space.strays() in ("14 of 14", "12 of 14")  # pgid ends two with their step
    slurm.cancel(job) if end == "scancel" else space.proceed()
    assert slurm.finish(job) == ("CANCELLED" if end == "scancel" else "COMPLETED")
    assert space.strays() == "0 of 14"


@pytest.mark.parametrize("launch", ["", "ssh node1"])
def test_what_slurm_alone_leaves(lab, slurm, space, launch):
    is_pgid = "proctrack/pgid" in lab.run("login", "scontrol show config")
    with lab.changed("node1", "jobreaper uninstall slurm", "jobreaper install slurm"):
        slurm.finish(slurm.submit(space, f"{launch} strays leave {space}/strays"))
    assert space.strays() == ("12 of 14" if is_pgid and not launch else "14 of 14")
    lab.run("node1", "jobreaper sweep")  # or a later test's sweep would find the login


@pytest.mark.parametrize("launch", ["", "ssh node1"])
def test_a_chain_of_short_processes_does_not_outrun_a_slow_search(lab, slurm, space, launch):
    slowed = """
_quick = Search._judge
def _slow(self, processes):
    for process in processes:  # each link that is free to move on does so
        while process.start > self.logins_met._opened and (now := proc.current(process.id)):
            if now.state == "T" or now.name != "python3":
                break
    return _quick(self, processes)
Search._judge = _slow"""
    job = slurm.start(space, f"{launch} strays leave {space}/strays hopping")
    with lab.sabotaged("node1", "reaping/search.py", slowed):
        space.proceed()
        slurm.finish(job)
    assert space.strays() == "0 of 1"


def test_no_stray_is_left_after_a_killed_slurmstepd(lab, slurm, space):
    job = slurm.start(space, f"strays leave {space}/strays")
    slurm.kill_stepds(job)
    assert (lab.call("node1", "jobreaper sweep").stdout, space.strays()) == ("", "14 of 14")
    assert lab.why("node1", job)["cause"] == "supervisor-lost"
    slurm.cancel(job)
    slurm.finish(job)
    assert (space.strays(), lab.why("node1", job)["cause"]) == ("0 of 14", "supervisor-lost")


def test_a_leftover_has_time_to_save(lab, slurm, space):
    job = slurm.submit(space, f"env -i /usr/local/bin/listener {space}/log --detach --save 1")
    slurm.finish(job)
    saver = space.listener("log")
    found = leftover(lab.closed_record("node1", job), saver)
    assert (saver.heard, found["evidence"], found["signal"]) == (["TERM", "saved"], ["tag"], "TERM")


def test_a_job_that_a_job_submits_outlasts_it(lab, slurm, space):
    inner = space.script(
        "inner", f"ssh node1 listener {space}/log --detach\n{space.pause('inner-go')}"
    )
    submit = f"sbatch --parsable -N1 -w node1 -o /dev/null {inner} >{space}/id"
    outer = slurm.start(space, submit)
    space.reach("inner-go")
    space.proceed()
    slurm.finish(outer)
    assert (space.listener("log").alive, space.listener("log").heard) == (True, [])
    space.proceed("inner-go")
    slurm.finish(space.outside("id").read_text().strip())
    assert not space.listener("log").alive


def test_a_deleted_jobs_own_process_that_outlasts_its_script_is_no_leak(lab, slurm, space):
    """Case D2."""
    script = f"""(trap '' TERM; exec sleep 600) &
        listener {space}/daemon --detach --save 0"""
    job = slurm.start(space, script)
    slurm.cancel(job)
    slurm.finish(job)
    left = lab.closed_record("node1", job)["leftovers"]
    leaks = [each["name"] for each in left if each["detached"]]
    assert len(leaks) == 1 and "sleep" not in leaks
    assert "sleep" in [each["name"] for each in left]
