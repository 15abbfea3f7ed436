"""Two columns of the table of ends. tests/guest/test_ends_by_level.py has the others."""

import pytest

from tests.lab.slurm import table_of_ends

SITES = ((22, "none"), (24, "info"))


@pytest.fixture(scope="module")
def outcomes():
    return table_of_ends.run(SITES)


@pytest.mark.parametrize("site", SITES, ids="{0[0]}-{0[1]}".format)
@pytest.mark.parametrize("name", table_of_ends.ENDS)
def test_each_end(outcomes, name, site):
    table_of_ends.check(outcomes, name, site)
