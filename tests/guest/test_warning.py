"""On cgroup v2, what Slurm 24.11 is about to kill is warned and recorded first."""

import pytest

from tests.guest.node import POLICY


@pytest.fixture(scope="module", autouse=True)
def _wired(guest):
    guest.write(POLICY, "stages: [{signal: TERM, wait: 60}, {signal: KILL, wait: 30}]\n")
    guest.wire()


def test_each_step_warns_what_it_leaves_and_nothing_else(guest):
    space = guest.workspace()
    guest.run(f"listener {space}/bystander --detach", "ana")
    script = f"""
listener {space}/of-script --detach --save 2
srun -n 2 sh -c 'listener {space}/of-task-$SLURM_LOCALID --detach --save 2'
cat {space}/of-script >{space}/after-step
exit 3"""
    job = guest.submit(script, "-n 2")
    assert guest.finish(job) == "FAILED"
    assert "ExitCode=3:0" in guest.run(f"scontrol show job {job}")
    for name in ("of-script", "of-task-0", "of-task-1"):
        assert guest.heard(f"{space}/{name}") == ["TERM", "saved"]
    assert guest.heard(f"{space}/after-step") == guest.heard(f"{space}/bystander") == []
    assert guest.is_alive(f"{space}/bystander")
    record = guest.closed_record(job)
    found = sorted((e["step"], e["signal"], e["evidence"][0]) for e in record["leftovers"])
    assert found == [("0", "TERM", "cgroup")] * 2 + [("batch", "TERM", "cgroup")]
    assert record["exit_status"] == 3


def test_a_clean_job_is_called_so(guest):
    job = guest.submit("srun true")
    assert guest.finish(job) == "COMPLETED"
    guest.closed_record(job)
    assert "none left behind" in guest.run(f"jobreaper show {job}")
