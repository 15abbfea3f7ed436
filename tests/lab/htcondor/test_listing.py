"""`ps`, with nothing installed."""

import pytest

from tests.lab.cluster import bystander


def listed(lab, where="node1"):
    return {each["pid"]: (each["job"], each["verdict"]) for each in lab.processes(where)}


@pytest.fixture
def patient(lab):
    """A busy machine's `condor_who` misses its deadline."""
    longer = "_STARTD_PATIENCE, _PATIENCE = 15.0, 20.0"
    with (
        lab.sabotaged("node1", "schedulers/htcondor/running_jobs.py", longer),
        lab.sabotaged("node1", "ps/known_jobs.py", "_FILES_PATIENCE = 20.0"),
    ):
        yield


def test_each_process_has_its_job(lab, pool, space, patient):
    pause = space.pause()
    with pool.listening(universe="local") as local, bystander(lab, "ana@node1") as plain:
        job = pool.start(f"listener {space}/orphan --detach; {pause}")
        space.reach("go")
        found = listed(lab)
        orphan = space.listener("orphan").pid
        assert found[job.top] == found[orphan] == (job.label, "live")
        assert found[local.top] == (local.label, "live")
        assert found[job.starter] == (job.label, "system")
        assert found[plain.pid][0] is None
        assert listed(lab, "ana@node1")[job.top] == (job.label, "live")
        lab.run("node1", f"kill -KILL {orphan}")
        space.proceed()
        pool.wait(job)


@pytest.mark.parametrize(
    ("universe", "forgery"),
    [
        ("vanilla", "sed -i 's/^ClusterId.*/ClusterId = 999/' $_CONDOR_JOB_AD"),
        ("vanilla", "rm -f $_CONDOR_JOB_AD; mkfifo $_CONDOR_JOB_AD"),
        ("local", "sed -i 's/^ClusterId.*/ClusterId = 999/' $_CONDOR_JOB_AD"),
    ],
)
def test_a_job_cannot_rename_itself(lab, pool, space, patient, universe, forgery):
    script = f"set -e; {forgery}; {space.pause()}; rm $_CONDOR_JOB_AD"
    job = pool.start(script, universe=universe)
    space.reach("go")
    assert listed(lab)[job.top] == (job.label, "live")
    space.proceed()
    pool.wait(job)


def test_it_needs_no_daemon_and_gives_none_to_a_job(lab, real_pool):
    with real_pool.listening() as job, real_pool.listening(universe="local") as local:
        daemons = lab.run("node1", "pgrep -d ' ' '^condor_(schedd|collect|startd|shadow|master)'")
        with lab.changed("node1", f"kill -STOP {daemons}", f"kill -CONT {daemons}"):
            found = listed(lab)
        assert (found[job.top][0], found[local.top][0]) == (job.label, local.label)
        assert [found[int(pid)] for pid in daemons.split()] == [(None, "system")] * len(
            daemons.split()
        )
