import os
import resource
import subprocess
import sys
from functools import partial
from typing import NamedTuple

import pytest

from tests.support import REPOSITORY

# The peak goes to a file, as the parent's `ru_maxrss` for a child counts its own size at the fork.
COMMAND = """import os, re, resource, sys
from jobreaper.cli.main import main
status = main(sys.argv[2:])
own = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
with open(sys.argv[1], "w") as file:
    print(max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss), file=file)
sys.exit(status)
"""
# In place of ssh: a node does what its name says, and any other is this machine.
SSH = """#!/bin/bash
case ${@: -2:1} in
endless) exec yes "$(seq -s , 9000)" ;;
one-line) exec tr '\\0' x </dev/zero ;;
replies) exec cat "$CLUSTERSHELL_CFGDIR/reply" ;;
*) exec sh -c "${@: -1}" ;;
esac
"""


class Done(NamedTuple):
    status: int
    output: str
    errors: str
    megabytes: float


@pytest.fixture
def ssh(tmp_path):
    (tmp_path / "ssh").write_text(SSH)
    (tmp_path / "ssh").chmod(0o755)


def _cap(megabytes, seconds):
    resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (seconds,) * 2)


@pytest.fixture
def capped_code(tmp_path, ssh):
    """As `capped`, for what only a hook or `install` runs. Gives what the code printed."""

    def run(code, megabytes=250, seconds=10):
        done = subprocess.run(
            [sys.executable, "-c", code],
            env={"PYTHONPATH": str(REPOSITORY / "lib"), "PATH": f"{tmp_path}:/usr/bin:/bin"},
            cwd=tmp_path,
            preexec_fn=partial(_cap, megabytes, seconds),
            capture_output=True,
            text=True,
            timeout=60 * seconds,
        )
        assert done.returncode == 0, done.stderr[-2000:]
        return done.stdout

    return run


@pytest.fixture
def capped(tmp_path, ssh):
    """Runs a command with little memory and CPU time, on a site whose files are in `tmp_path`."""
    # The nodes' side must run this checkout too, and `python -I` reads no PYTHONPATH.
    library = f"import sys; sys.path.insert(0, {str(REPOSITORY / 'lib')!r})"
    ours = f"{library + '; '!r} + calls._AGENT"
    code = f"{library}\nfrom jobreaper.cluster import calls\ncalls._AGENT = {ours}\n{COMMAND}"
    (tmp_path / "clush.conf").write_text(f"[Main]\nssh_path: {tmp_path}/ssh\n")
    (tmp_path / "spool").mkdir()
    (tmp_path / "policy.yaml").write_text(f"spool: {tmp_path}/spool\narchive: {tmp_path}/archive")

    def run(*arguments, megabytes=250, seconds=10):
        (peak := tmp_path / "peak").write_text("0")
        policy = ("--policy", tmp_path / "policy.yaml")
        done = subprocess.run(
            [sys.executable, "-c", code, peak, arguments[0], *policy, *arguments[1:]],
            env={
                **os.environ,
                "CLUSTERSHELL_CFGDIR": str(tmp_path),
                "HOME": str(tmp_path),
                "PATH": f"{tmp_path}:/usr/bin:/bin",
            },
            preexec_fn=partial(_cap, megabytes, seconds),
            capture_output=True,
            text=True,
            timeout=60 * seconds,
        )
        assert done.returncode >= 0 and "Traceback" not in done.stderr, done.stderr[-2000:]
        return Done(done.returncode, done.stdout, done.stderr, int(peak.read_text()) / 1024)

    return run
