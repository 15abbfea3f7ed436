"""Whether the job that an ssh login names may still run, by its schedd's ad."""

import pytest

from jobreaper.schedulers.htcondor import schedd, server

GLOBAL_ID = "login#7.0#1700000000"


@pytest.mark.parametrize(
    ("status", "slot", "is_queued", "running"),
    [
        (schedd.RUNNING, "RemoteHost", True, True),
        (schedd.HELD, "RemoteHost", True, True),  # it is still vacating
        (schedd.HELD, "LastRemoteHost", True, False),
        (schedd.IDLE, "LastRemoteHost", True, False),
        (schedd.REMOVED, "RemoteHost", False, False),
    ],
)
def test_a_job_runs_until_it_has_left_its_slot(monkeypatch, status, slot, is_queued, running):
    ad = {"JobStatus": status, "JobCurrentStartDate": 1, "Owner": "root", slot: "slot1@node1"}
    ad |= {schedd.IS_QUEUED: True} if is_queued else {}
    monkeypatch.setattr(schedd, "jobs_of", lambda *question: [(GLOBAL_ID, ad)])
    past = server.look_up(GLOBAL_ID, "7", "0")
    assert (past.running, past.places) == (running, ("node1",))
