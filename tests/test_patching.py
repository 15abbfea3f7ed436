"""A patch that misses its target fails."""

import subprocess
import sys

import pytest

from tests.patching import Patch, PatchedNothing, check_addition, sed

MODULE = """
import os
_LIMIT = 1
def start(*, patience=5):
    return "started"
class Reaper:
    def warn(self):
        pass
"""


@pytest.fixture
def package(tmp_path, monkeypatch, mocker):
    folder = tmp_path / "patient"
    folder.mkdir()
    (folder / "__init__.py").touch()
    (folder / "part.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    mocker.patch.dict(sys.modules)
    return folder


@pytest.mark.parametrize(
    "addition",
    [
        "raise ImportError",
        "_LIMIT = 0",
        "def start(*given, real=start):\n    found = real(*given)\n    os.kill(found.pid, 9)",
        "def _crash():\n    pass\nstart = Reaper.warn = _crash",
        "start.__kwdefaults__['patience'] = 2",
        "import time\nif time.time():\n    start = lambda: [each for each in os.environ]",
    ],
)
def test_an_addition_that_fits_is_accepted(package, addition):
    check_addition(package, "part.py", addition)


@pytest.mark.parametrize(
    ("addition", "missing"),
    [
        ("begin = None", "begin"),
        ("_BOUND = 0", "_BOUND"),
        ("start = begin = None", "begin"),
        ("def begin():\n    pass\nstart = begin", "begin"),
        ("def _begin(real=_begin):\n    pass", "_begin"),
        ("def _crash():\n    pass", "_crash"),
        ("if os.getuid() < 0:\n    begin = None", "begin"),
        ("Reaper.wait = None", "Reaper.wait"),
        ("Killer.warn = None", "Killer"),
        ("start.__kwdefaults__['timeout'] = 2", "timeout"),
        ("def start():\n    time.sleep(9)", "time"),
        ("def start():\n    Reaper.wait()", "Reaper.wait"),
        ("def start():\n    from patient import gone", "gone"),
    ],
)
def test_an_addition_that_names_what_the_module_lacks_is_refused(package, addition, missing):
    with pytest.raises(PatchedNothing, match=missing):
        check_addition(package, "part.py", addition)


def test_a_missing_module_is_refused(package):
    with pytest.raises(PatchedNothing, match="there is no module"):
        check_addition(package, "gone.py", "raise ImportError")


def load(patch):
    subprocess.run([sys.executable, "-c", patch.text], check=False)


def test_a_patch_must_be_loaded(package, tmp_path):
    patch = Patch(package, "part.py", "raise SystemExit", tmp_path)
    with pytest.raises(PatchedNothing, match="never loaded"), patch.expecting(loaded=True):
        pass
    with patch.expecting(loaded=True):
        load(patch)


def test_a_patch_that_is_said_to_stay_unloaded_must_do_so(package, tmp_path):
    patch = Patch(package, "part.py", "raise SystemExit", tmp_path)
    with patch.expecting(loaded=False):
        pass
    with pytest.raises(AssertionError, match="was loaded"), patch.expecting(loaded=False):
        load(patch)


@pytest.mark.parametrize(
    ("script", "name", "status", "text"),
    [("s/old/new/", "hook", 0, "new"), ("s/gone/new/", "hook", 1, "old"), ("d", "gone", 1, "old")],
)
def test_sed_must_change_its_file(tmp_path, script, name, status, text):
    (tmp_path / "hook").write_text("old")
    done = subprocess.run(["bash", "-c", sed(script, tmp_path / name)], capture_output=True)
    assert (done.returncode, (tmp_path / "hook").read_text()) == (status, text)
