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
from tests.support import LISTENER, REPOSITORY, Listener

pytest.register_assert_rewrite(
    "tests.lab.doctor",
    "tests.lab.planted_workload",
    "tests.lab.slurm.table_of_ends",
    "tests.lab.reboot_cases",
)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

collect_ignore = ["guest"]  # unless it is named, as by `make test-guest`

_SLOW = [
    REPOSITORY / "tests" / name
    for name in (
        *("guest", "lab", "packages"),
        *("archive", "collect", "totals"),  # they use databases
        *("test_parsers.py", "reboots/test_roller.py"),  # long runs of generated cases
    )
]
_WORKERS_PER_CORE = 4  # lab tests mostly wait
_MOST_WORKERS = 16
# These start first, so that no worker is left with a long file at the end.
_LONGEST_FILES = [
    "lab/nodes/test_reaping.py",
    "lab/slurm/test_ends.py",
    "lab/sge/test_wiring.py",
    "lab/sge/test_doctor.py",
    "packages/test_deb.py",
    "lab/sge/test_wrong_signals.py",
    "lab/sge/test_as_stock.py",
    "lab/sge/test_hard_cases.py",
    "lab/sge/test_upkeep.py",
    "lab/slurm/test_upkeep.py",
    "lab/nodes/test_reap.py",
    "lab/sge/test_why.py",
    "lab/sge/test_reaping.py",
    "lab/slurm/test_reaping.py",
    "test_soak.py",
    "reboots/test_roller.py",
    "packages/test_pip.py",
    "lab/sge/test_reboot.py",
    "packages/test_rpm.py",
]


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """No more workers than files, and none for a single file."""
    paths = {Path(argument.partition("::")[0]) for argument in config.args}
    files = sum(len(list(path.rglob("test_*.py"))) if path.is_dir() else 1 for path in paths)
    cores = len(os.sched_getaffinity(0))
    return min(files, _WORKERS_PER_CORE * cores, _MOST_WORKERS) if files > 1 else 0


def pytest_ignore_collect(collection_path, config):
    """The fast tier would spend seconds on importing what it then leaves out."""
    if config.getoption("markexpr") == "not slow" and collection_path in _SLOW:
        return True
    return None


def pytest_itemcollected(item):
    if any(map(item.path.is_relative_to, _SLOW)):
        item.add_marker("slow")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """For parallel runs: the longest files, then the other slow ones, then the rest."""
    if hasattr(config, "workerinput"):
        slow_files = [item.path for item in items if item.get_closest_marker("slow")]
        order = dict.fromkeys(
            [
                *(REPOSITORY / "tests" / name for name in _LONGEST_FILES),
                *slow_files,
                *(item.path for item in items),
            ]
        )
        ranks = {path: rank for rank, path in enumerate(order)}
        items.sort(key=lambda item: ranks[item.path])


def require(condition, reason):
    """Skips where something cannot run. CI must be able to run it."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def can_unshare():
    trial = ["unshare", "--pid", "--fork", "--mount", "--net", "--cgroup", "true"]
    return subprocess.run(trial, capture_output=True).returncode == 0


@contextmanager
def running_lab(kind, programs=(), **settings):
    require(os.geteuid() == 0, "the lab needs root")
    for program in (SYSTEM_PYTHON, "unshare", "ip", "ps", "/usr/sbin/sshd", *programs):
        require(shutil.which(program), f"the lab needs {program}; see docs/contributing.md")
    require(can_unshare(), "the lab needs namespaces")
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
    with (
        lab.witness("node1") as instance,
        lab.patient("node1", "lifecycle/kernel_events.py"),  # turns the witness on
        lab.patient("node1", "spool/entries.py"),  # reads it
    ):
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


@contextmanager
def running_openpbs(**settings):
    """As `running_torque`; tests/lab/openpbs/test_replay.py stands in."""
    if not os.environ.get("OPENPBS_PREFIX"):
        pytest.skip("set OPENPBS_PREFIX to where OpenPBS is installed")
    with running_lab("openpbs", **settings) as lab:
        yield lab
