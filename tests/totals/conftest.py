import json
import os
import time
from types import SimpleNamespace

import pytest

from jobreaper import archive
from jobreaper.archive import storing
from tests.archive.conftest import policy, postgresql  # noqa: F401
from tests.cli.conftest import call  # noqa: F401
from tests.totals.made_up import Spool


@pytest.fixture(autouse=True)
def caller(mocker):
    """Gives a function that sets whose jobs are chosen: at first root's, which is all."""

    def become(uid):
        for module in ("cli.report", "spool.reading"):
            mocker.patch(
                f"jobreaper.{module}.os", SimpleNamespace(**{**vars(os), "geteuid": lambda: uid})
            )

    become(0)
    return become


@pytest.fixture
def spool(tmp_path):
    return Spool(tmp_path / "spool")


@pytest.fixture
def zone(monkeypatch):
    def choose(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield choose
    monkeypatch.undo()
    time.tzset()


@pytest.fixture
def report(call, spool):  # noqa: F811
    """Of the spool. Gives the output, parsed if it is JSON."""

    def run(*arguments, source=None):
        status, output, errors = call("report", *(source or ("--spool", spool)), *arguments)
        assert (status, "" if "--csv" in arguments else errors) == (0, "")
        return json.loads(output) if "--json" in arguments else output

    return run


@pytest.fixture
def archived(policy, spool, tmp_path):  # noqa: F811
    """Loads the spool into each kind of archive. Gives the options that read it."""

    def load():
        with archive.opened(policy, to_write=True) as db:
            assert storing.load(db, str(spool)).refused == []
        path = tmp_path / "archive.yaml"
        path.write_text(f"archive: {policy.archive}\narchive_expire_after: 3650d\nspool: {spool}\n")
        return "--policy", path

    return load
