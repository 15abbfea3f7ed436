import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

from tests.lab.cluster import SYSTEM_PYTHON, Lab
from tests.support import LISTENER, Listener

pytest.register_assert_rewrite("tests.lab.doctor", "tests.lab.reboot_cases")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def require(condition, reason):
    """Skips where something cannot run. CI must be able to run it."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def _can_unshare():
    trial = ["unshare", "--pid", "--fork", "--mount", "--net", "--cgroup", "true"]
    return subprocess.run(trial, capture_output=True).returncode == 0


@contextmanager
def running_lab(kind, programs=(), **settings):
    require(os.geteuid() == 0, "the lab needs root")
    for program in (SYSTEM_PYTHON, "unshare", "ip", "ps", "/usr/sbin/sshd", *programs):
        require(shutil.which(program), f"the lab needs {program}; see docs/contributing.md")
    require(_can_unshare(), "the lab needs namespaces")
    require(" cgroup2 " in Path("/proc/mounts").read_text(), "the lab needs a cgroup v2 tree")
    folder = Path(tempfile.mkdtemp(prefix="jobreaper-", dir="/srv"))
    folder.chmod(0o755)
    lab = Lab(folder, **settings)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the lab goes down with us
    try:
        lab.up(kind)
        yield lab
    finally:
        lab.down()
        shutil.rmtree(folder)


@pytest.fixture(scope="module")
def bare_lab():
    with running_lab("bare") as lab:
        yield lab


@pytest.fixture
def witnessed(lab):
    require("tracefs" in Path("/proc/filesystems").read_text(), "this needs tracefs")
    with lab.witness("node1") as instance:
        yield instance


@pytest.fixture
def space(lab):
    workspace = lab.workspace()
    yield workspace
    workspace.release_strays()


@pytest.fixture
def spawn():
    """Starts children of the test's own, and ends them afterwards."""
    started = []

    def start(*command, **options):
        started.append(subprocess.Popen(list(map(str, command)), **options))
        return started[-1]

    yield start
    for child in started:
        child.kill()
        child.communicate()


@pytest.fixture
def listen(spawn, tmp_path):
    def start(name, *options):
        spawn(LISTENER, tmp_path / name, *options)
        return Listener(tmp_path / name).ready()

    return start


@contextmanager
def running_torque():
    """No registry has Torque, so CI does without; tests/lab/test_torque_replay.py stands in."""
    if not os.environ.get("TORQUE_PREFIX"):
        pytest.skip("set TORQUE_PREFIX to where Torque is installed")
    with running_lab("torque") as lab:
        yield lab
