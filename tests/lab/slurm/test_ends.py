"""Two columns of the table of ends. tests/guest/test_ends_by_level.py has the others."""

import pytest

from tests.lab import accounting
from tests.lab.slurm import table_of_ends

SITES = ((22, "none"), (24, "info"))


@pytest.fixture(scope="module")
def outcomes():
    return table_of_ends.run(SITES)


@pytest.mark.parametrize("site", SITES, ids="{0[0]}-{0[1]}".format)
@pytest.mark.parametrize("name", table_of_ends.ENDS)
def test_each_end(outcomes, name, site):
    table_of_ends.check(outcomes, name, site)


@pytest.mark.parametrize("site", SITES, ids="{0[0]}-{0[1]}".format)
def test_slurm_alone_answers_on_the_login_host(outcomes, site):
    found = outcomes[site][table_of_ends.BY_SLURM_ALONE]
    truths = {name: end.cause for name, end in table_of_ends.ENDS.items()}
    del truths["task-prolog"]  # Slurm lists its status as the script's
    told = accounting.told_causes(found, truths)
    assert told >= {"exit-0", "exit-3", "crash", "scancel", "time-limit", "preempted"}
    job = found["unwired"]
    assert (job["name"], job["exit_status"]) == (table_of_ends.ODD_NAME, 5)
    assert (job["user"], job["nodes"]) == ("ana", ["node2", "node1"])
    assert found[accounting.LATEST_FAILURE]["job"] == found["last"]["job"]
    if site[0] == 24:
        forgotten = found["by sacct"]
        assert (found["none"], found["scancel"]["cancelled_by"]) == (None, "ana")
        assert (forgotten["name"], forgotten["nodes"]) == (job["name"], job["nodes"])
        assert "status 5 or 133" in forgotten["sentence"]
    else:
        assert "storage is disabled" in found["none"]
