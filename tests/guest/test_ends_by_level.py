"""The columns of Slurm's table of ends for which CI has no time. They need only the lab."""

import pytest

from tests.lab.slurm import table_of_ends

SITES = ((22, "error"), (22, "info"), (24, "none"), (24, "verbose"))


@pytest.fixture(scope="module")
def outcomes():
    return table_of_ends.run(SITES)


@pytest.mark.parametrize("site", SITES, ids="{0[0]}-{0[1]}".format)
@pytest.mark.parametrize("name", table_of_ends.ENDS)
def test_each_end(outcomes, name, site):
    table_of_ends.check(outcomes, name, site)
