"""Gives one lab node another release of the library, by a mount over this one."""

import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.lab.cluster import leftover
from tests.support import REPOSITORY, until

EARLIER = "ce4048b"


def earlier_release(lab, *nodes):
    """The end of the `with` is an upgrade in place."""
    folder = lab.venv.parent / EARLIER
    if not folder.exists():
        archive = ["git", "-C", REPOSITORY, "archive", EARLIER, "lib", "hooks"]
        if (old := subprocess.run(archive, capture_output=True)).returncode:
            pytest.skip(f"this clone lacks the commit {EARLIER}")
        folder.mkdir()
        subprocess.run(["tar", "x"], input=old.stdout, cwd=folder, check=True)
        shutil.copytree(folder / "hooks", folder / "lib/jobreaper/hooks")
        _make_ready(lab, folder)
    return _mounted(lab, nodes, folder / "lib/jobreaper")


def later_release(lab, *nodes):
    """This one, with the stages moved. The start of the `with` is an upgrade in place."""
    folder = lab.venv.parent / "later"
    if not folder.exists():
        shutil.copytree(lab.library, folder, ignore=shutil.ignore_patterns("__pycache__"))
        (folder / "reaping/stages.py").rename(folder / "reaping/moved.py")
        for path in folder.rglob("*.py"):
            path.write_text(path.read_text().replace("reaping.stages", "reaping.moved"))
        _make_ready(lab, folder)
    return _mounted(lab, nodes, folder)


def _make_ready(lab, folder):
    subprocess.run([lab.venv / "bin/python", "-m", "compileall", "-q", folder], check=True)
    subprocess.run(["chmod", "-R", "u=rwX,go=rX", folder], check=True)


@contextmanager
def _mounted(lab, nodes, library):
    with ExitStack() as stack:
        for node in nodes:
            mount = f"mount --bind {library} {lab.library}"
            stack.enter_context(lab.changed(node, mount, f"umount -l {lab.library}"))
        yield


def assert_reaped(lab, where, job, listener):
    """It was warned, it has gone, and the record says so."""
    until(lambda: not listener.alive)
    assert listener.heard[0] == "TERM"
    records = until(lambda: [each for each in lab.records(where, job) if each["leftovers"]])
    assert leftover(records[-1], listener)["fate"] == "ended"
    errors = [line for line in lab.log(where.rpartition("@")[2]) if line["level"] == "error"]
    assert errors == [], errors
