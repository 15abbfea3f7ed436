"""A job that Open Cluster Scheduler runs in a scope, which systemd may freeze or stop."""

import pytest

from jobreaper.errors import Failure
from jobreaper.kernel import cgroup
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import Ending
from jobreaper.schedulers.sge import helper
from jobreaper.state import job_files
from tests.simulated.jobs import sge_job
from tests.simulated.processes import IGNORES_TERM

SCOPE = "/ocs.slice/ocs-jobs.slice/ocs.7.scope"


@pytest.fixture
def job(node):
    job = sge_job(node)
    job.described = job.described.tracked_by(cgroup=SCOPE, group=0)
    job_files.save(job.watch._replace(job=job.described))
    job.script.cgroup, job.script.groups = SCOPE, ()
    node.disk.folder(f"/sys/fs/cgroup{SCOPE}")
    return job


@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_frozen_job_is_thawed_once_it_has_its_term(node, job, monkeypatch, is_frozen):
    writes = []
    node.disk.path(f"/sys/fs/cgroup{SCOPE}/cgroup.freeze").write_text(f"{is_frozen:d}\n")
    stray = job.leave(saves_for=1)
    monkeypatch.setattr(cgroup, "_write", lambda *what: writes.append((*what, stray.signals[0])))
    job.terminate()
    assert writes == [(SCOPE, "cgroup.freeze", "0", "TERM")] * is_frozen


@pytest.mark.parametrize("state", ["deactivating", "active", None])
def test_systemds_term_is_not_repeated(node, job, monkeypatch, state):
    def systemctl(*words, patience):
        if not state:
            raise Failure("systemctl got no answer")
        return f"{state}\n"

    monkeypatch.setattr(commands, "run", systemctl)
    inside = job.leave("inside", saves_for=IGNORES_TERM)
    moved_out = job.leave("moved-out", cgroup="/user.slice/run-1.scope")
    node.processes.exit(job.script)
    began = node.clock.uptime
    helper._end_all([job.watch], node.policy, Ending(exit_status=0))
    is_stopped = state == "deactivating"
    assert inside.signals == [*["TERM", "CONT"] * (not is_stopped), "STOP", "KILL"]
    assert inside.first_got["KILL"] - began >= 5
    assert moved_out.signals == ["TERM", "CONT"]
    assert bool(job.events("unchecked")) == is_stopped
