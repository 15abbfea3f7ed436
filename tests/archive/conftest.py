import pytest

from jobreaper import archive
from jobreaper.config.policy import Policy
from tests.archive.databases import running_postgresql

CENTURY = 36500 * 86400.0  # the sample records must not expire


@pytest.fixture(scope="session")
def postgresql():
    with running_postgresql() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def policy(request, tmp_path):
    """It names an archive that is yet to be created."""
    place = str(tmp_path / "lib/archive.sqlite")
    if request.param == "postgresql":
        server = request.getfixturevalue("postgresql")
        server.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        place = server.url()
    return Policy(archive=place, archive_expire_after=CENTURY, spool=str(tmp_path / "spool"))


@pytest.fixture
def db(policy):
    with archive.opened(policy, to_write=True) as opened:
        yield opened
