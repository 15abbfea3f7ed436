import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import require
from tests.support import REPOSITORY


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done
    return done.stdout


def _build(kind, folder):
    command = (sys.executable, REPOSITORY / "packaging/build.py", "--into", folder, kind)
    output(*command, env={**os.environ, "PYTHONPATH": REPOSITORY / "lib"})
    (package,) = folder.iterdir()
    return package


@pytest.fixture(scope="package")
def wheel(tmp_path_factory):
    return _build("wheel", tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="package")
def deb(tmp_path_factory):
    require(shutil.which("dpkg-deb"), "this needs dpkg-deb")
    return _build("deb", tmp_path_factory.mktemp("deb"))


@pytest.fixture(scope="package")
def rpm(tmp_path_factory):
    require(shutil.which("rpmbuild"), "this needs rpmbuild")
    return _build("rpm", tmp_path_factory.mktemp("rpm"))
