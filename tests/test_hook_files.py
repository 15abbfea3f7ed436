"""The hooks that begin in bash. The lab runs them; this reads them, and runs single functions."""

import os
import re
import subprocess
from collections import defaultdict

import pytest

from jobreaper.wiring import hook_files

IN_BASH = ("prologue", "job_starter", "openpbs_starter", "job_wrapper", "shepherd_cmd")
SHARED = ("restore_environment", "become_python", "python_starts", "is_as_last_tried", "has_memory")
ODD_PATH = '/a b/"""\\N\'$x/\udcff/python'


def functions(name):
    script = os.fsdecode(hook_files.render(name))
    return {found[1]: found[0] for found in re.finditer(r"(?ms)^(\w+)\(\) \{$.*?^\}.*?$", script)}


def test_shared_functions_are_alike():
    copies = defaultdict(list)
    for name in IN_BASH:
        for function, text in functions(name).items():
            copies[function].append(text)
    assert all(len(copies[each]) > 1 and len(set(copies[each])) == 1 for each in SHARED)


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


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"SHLVL": "3", "PWD": "/gone", "OLDPWD": "/gone", "_": "x", "PS1": "$ ", "IFS": ":"},
        {"odd-name": "\udcff\n", "BASH_FUNC_module%%": "() { :; }", "OPTIND": "a[$(exit 9)]"},
        {"POSIXLY_CORRECT": "1", "RANDOM": "4", "UID": "7", "LD_LIBRARY_PATH": "/x"},
    ],
)
def test_bash_passes_on_the_environment_that_it_was_given(given):
    script = "\n".join([*functions("job_wrapper").values(), "become env /usr/bin/env -0"])
    seen = subprocess.check_output(["bash", "-pc", script], env=given, stdin=subprocess.DEVNULL)
    assert dict(entry.split("=", 1) for entry in os.fsdecode(seen).split("\0")[:-1]) == given
