import os
import shutil
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.conftest import require
from tests.guest.machine import PROGRAMS, booted_image
from tests.guest.node import Guest


@contextmanager
def resumed(saved):
    with tempfile.TemporaryDirectory(prefix="jobreaper-guest-") as folder:
        guest = Guest(Path(folder))
        try:
            guest.resume(saved)
            yield guest
        finally:
            guest.stop()


@pytest.fixture(scope="session")
def installed():
    """The folder of a saved guest that has the .deb installed."""
    require(os.geteuid() == 0, "the guest needs root")
    for program in PROGRAMS:
        require(shutil.which(program), f"the guest needs {program}; see docs/contributing.md")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that QEMU goes down with us
    with resumed(booted_image()) as guest:
        guest.install_product()
        guest.save()
        yield guest.folder


@pytest.fixture(scope="module")
def guest(installed):
    """Each file resumes a copy of its own, so it need undo nothing. Nothing is wired yet."""
    with resumed(installed) as guest:
        yield guest
