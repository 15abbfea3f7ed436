import pytest

from tests.lab import doctor


@pytest.mark.parametrize(
    ("damage", "check"),
    [
        ("chmod 700 /usr/libexec/jobreaper/installed/job_wrapper", "hook-mode"),
        ("rm /etc/condor/config.d/*jobreaper*", "setting"),
    ],
)
def test_the_fault_is_found_and_its_command_mends_it(lab, wired, damage, check):
    doctor.make_sound(lab, "node1")
    doctor.found_and_mended(lab, "node1", damage, check)
