"""With no slurmdbd, Slurm 24.11 keeps the reason of a node that it has resumed. Case B8."""

import pytest

from jobreaper.schedulers.base import DRAIN_NOTE
from tests.lab.reboot_cases import Rig
from tests.lab.slurm.partition import running_slurm_24


@pytest.fixture(scope="module")
def lab():
    with running_slurm_24("linuxproc") as lab:
        yield lab


def test_a_reason_that_stays_neither_holds_a_turn_up_nor_passes_for_ours(lab, space):
    def state():
        return lab.run("login", "sinfo -hN -n node2 -o '%T: %E'").replace("*", "")

    update = "scontrol update NodeName=node2"
    lab.run("login", f"{update} State=DRAIN Reason='bad DIMM' && {update} State=RESUME")
    assert state() == "idle: bad DIMM"
    rig = Rig(lab, space, "slurm")
    rig.call("request -w node2")
    assert (rig.tick(), state()) == ({"node2": "rebooting"}, f"drained: {DRAIN_NOTE}")
    rig.come_back()
    rig.be_healthy()
    assert (rig.tick(), state()) == ({}, f"idle: {DRAIN_NOTE}")
