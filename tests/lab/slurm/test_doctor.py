import pytest

from tests.lab import doctor
from tests.lab.slurm.partition import CONF

SCRIPTS = "/etc/slurm/jobreaper"


@pytest.fixture(autouse=True)
def sound(lab, slurm):
    doctor.make_sound(lab, "node1")


@pytest.mark.parametrize(
    ("damage", "check"),
    [
        (f"rm {SCRIPTS}/slurm_prolog", "hook-missing"),
        (f"chmod 700 {SCRIPTS}/slurm_task_prolog", "hook-mode"),
        (f"chown ben {SCRIPTS}/slurm_epilog", "hook-owner"),
        (f"sed -i /^Epilog=/d {CONF}", "setting"),
    ],
)
def test_the_fault_is_found_and_its_command_mends_it(lab, damage, check):
    doctor.found_and_mended(lab, "node1", damage, check)


@pytest.mark.parametrize(
    "wiring",
    [
        "install slurm --observe",
        "uninstall slurm --queue kept",
        "install slurm --queue kept --observe",
    ],
)
def test_a_mend_enforces_no_partition_that_was_not(lab, wiring):
    kept = "PartitionName=kept"
    with (
        lab.changed("node1", f"scontrol create {kept}", f"scontrol delete {kept}"),
        lab.changed("node1", f"jobreaper {wiring}", "jobreaper install slurm"),
    ):
        doctor.found_and_mended(lab, "node1", "rm /etc/cron.d/jobreaper", "sweep")


def test_a_time_limit_shorter_than_our_stages(lab, slurm):
    with slurm.configure("PrologEpilogTimeout=10"):
        found = doctor.faults(lab, "node1")
    assert list(found) == ["time-limit"]
    enough = found["time-limit"][-1].partition("# ")[2].split()[0]
    with slurm.configure(enough):
        slurm.wire()
        assert doctor.faults(lab, "node1") == {}
    slurm.wire()


def test_the_trial_job_is_reaped(lab):
    found = doctor.trial(lab, "node1")
    assert (found["is_fault"], found["problem"].partition(": ")[2]) == (False, "2 reaped")
