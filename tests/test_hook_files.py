"""The hooks that begin in bash. The lab runs them; this runs one's hand-over to the job."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jobreaper.wiring import hook_files

IN_BASH = ("prologue", "job_starter", "openpbs_starter", "job_wrapper", "shepherd_cmd")
ODD_PATH = '/a b/"""\\N\'$x/\udcff/python'


@pytest.mark.parametrize("python", ["/opt/x/bin/python", ODD_PATH])
@pytest.mark.parametrize("name", IN_BASH)
def test_any_path_is_text_to_both_languages(name, python):
    script = hook_files.render(name, python=python, SITE_STARTER=ODD_PATH)
    compile(script, name, "exec")
    (line,) = re.findall(rb"(?m)^HOOK_PYTHON=.*", script)
    seen = subprocess.check_output(["bash", "-c", line + b'; printf %s "$HOOK_PYTHON"'])
    assert os.fsdecode(seen) == hook_files.python_of(script) == python
    assert hook_files.is_ours(script) and hook_files.is_current(name, script)


def test_the_python_of_an_earlier_releases_hook():
    assert hook_files.python_of(b"#!/opt/x/bin/python -I\n") == "/opt/x/bin/python"
    assert hook_files.python_of(hook_files.render("sshrc")) == ""


def without_library(script):
    """Only the lab may run a whole hook. This leaves one that just becomes its arguments."""
    assert b"mark := tag_in_child()" in script
    script = script.replace(b"mark := tag_in_child()", b"mark := None")
    return script.replace(b"os.getuid() == 0", b"False")  # or root's trial would write to /run


def wrapper(folder, python):
    script = folder / "job_wrapper"
    script.write_bytes(without_library(hook_files.render(script.name, python=python)))
    return script


def environment_after(script, given):
    seen = subprocess.check_output(
        ["/bin/bash", "-p", script, "/usr/bin/env", "-0"], env=given, stdin=subprocess.DEVNULL
    )
    return dict(entry.split("=", 1) for entry in os.fsdecode(seen).split("\0")[:-1])


@pytest.mark.parametrize("python", [sys.executable, "/gone"])
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"SHLVL": "3", "PWD": "/gone", "OLDPWD": "/gone", "_": "x", "PS1": "$ ", "IFS": ":"},
        {"odd-name": "\udcff\n", "BASH_FUNC_module%%": "() { :; }", "OPTIND": "a[$(exit 9)]"},
        {"POSIXLY_CORRECT": "1", "RANDOM": "4", "UID": "7", "LD_LIBRARY_PATH": "/x"},
        {"TMOUT": "0.0001", "FUNCNEST": "1", "BASH_XTRACEFD": "1"},
    ],
)
def test_the_job_gets_the_environment_that_it_was_given(tmp_path, python, given):
    assert environment_after(wrapper(tmp_path, python), given) == given


def test_closed_streams_stay_closed(tmp_path):
    job = "/bin/sh -c '[ -e /dev/fd/0 ] || [ -e /dev/fd/2 ] || echo closed'"
    command = f"exec /bin/bash -p {wrapper(tmp_path, sys.executable)} {job} <&- 2>&-"
    assert subprocess.check_output(command, shell=True, timeout=30) == b"closed\n"


@pytest.mark.parametrize("has_shared", [False, True])
def test_a_script_works_as_it_is_shipped(tmp_path, has_shared):
    """Alone it needs its Python; beside the shared file it does not."""
    shipped = Path(hook_files.shipped_folder())
    python = "/gone" if has_shared else sys.executable
    script = tmp_path / "job_wrapper"
    text = without_library((shipped / script.name).read_bytes())
    script.write_bytes(text.replace(b"/usr/bin/python3", os.fsencode(python)))
    if has_shared:
        shutil.copy(shipped / "_shared.bash", tmp_path)
    given = {"TMOUT": "0.0001", "LD_LIBRARY_PATH": "/x"}
    assert environment_after(script, given) == given
