"""The lab's own guards."""

import pytest

from tests.conftest import running_lab
from tests.patching import PatchedNothing

MARK = "print('patched')"
LOAD = "python -c 'import jobreaper'"


def test_a_sabotage_holds_on_its_node_alone_and_for_any_user(bare_lab):
    with bare_lab.sabotaged("node1", "__init__.py", MARK):
        assert [bare_lab.run(where, LOAD) for where in ("ana@node1", "node2")] == ["patched", ""]
    assert bare_lab.run("node1", LOAD) == ""


def test_a_sabotage_that_its_node_never_loads_fails(bare_lab):
    sabotage = bare_lab.sabotaged("node1", "__init__.py", MARK)
    with pytest.raises(PatchedNothing, match="never loaded"), sabotage:
        bare_lab.run("node2", LOAD)
    assert bare_lab.run("node1", LOAD) == ""


def test_a_sabotage_of_a_name_that_is_gone_fails(bare_lab):
    sabotage = bare_lab.sabotaged("node1", "__init__.py", "gone = None")
    with pytest.raises(PatchedNothing, match="has no gone"), sabotage:
        bare_lab.run("node1", LOAD)


def test_a_lab_that_is_down_runs_nothing():
    with running_lab("bare") as lab:
        assert lab.run("node1", "hostname") == "node1"
    with pytest.raises(AssertionError, match="not up"):
        lab.run("node1", "hostname")


def test_a_host_cannot_change_the_machines_usr(bare_lab):
    assert "Read-only file system" in bare_lab.call("node1", "touch -c /usr").stderr
