"""The guard and the check of the stand-ins. Each attempt would be harmless if it got through."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.simulated.stand_ins import check_signature

OWN_PID = os.getpid()

ATTEMPTS = {
    "signal": lambda folder: os.kill(OWN_PID, 0),
    "signal to ourselves": lambda folder: signal.raise_signal(signal.SIGURG),
    "command": lambda folder: subprocess.run(["true"]),
    "sleep": lambda folder: time.sleep(0),
    "write": lambda folder: (folder.parent / "outside").write_text(""),
    "relative write": lambda folder: os.mkdir("../outside"),
    "read of /proc": lambda folder: Path("/proc/self/stat").read_text(),
}


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_what_would_reach_this_machine_fails_the_test(guard, tmp_path, attempt):
    with pytest.raises(pytest.fail.Exception, match="no stand-in"):
        ATTEMPTS[attempt](tmp_path)
    assert guard.refused.pop()
    assert not (tmp_path.parent / "outside").exists()


def test_a_stand_in_must_take_what_the_real_function_takes():
    def real(pid, *, nested=True):
        pass

    with pytest.raises(AssertionError, match="nested"):
        check_signature(real, lambda pid: None)
