import pytest

from tests.lab import doctor
from tests.lab.torque.batch import MOM_PRIV


@pytest.fixture(autouse=True)
def sound(lab, batch):
    doctor.make_sound(lab, "node1")


@pytest.mark.parametrize(("damage", "check"), doctor.TORQUE_FAULTS)
def test_the_fault_is_found_and_its_command_mends_it(lab, damage, check):
    doctor.found_and_mended(lab, "node1", f"cd {MOM_PRIV} && {damage}", check)


def test_the_trial_job_is_reaped(lab):
    found = doctor.trial(lab, "node1")
    assert (found["is_fault"], found["problem"].partition(": ")[2]) == (False, "2 reaped")
