"""The names that outlive an upgrade. tests/lab/upgrade uses them with real jobs."""

import ast
import importlib
import os
import re
import subprocess
import sys

import pytest

from jobreaper import earlier_release, lifecycle
from tests.support import REPOSITORY

LIBRARY = REPOSITORY / "lib"


def python(*arguments):
    """In a fresh process, as an earlier name changes `Job` for the process that uses it."""
    # Without `site`, no editable install of another checkout can supply a missing module.
    command = [sys.executable, "-S", *arguments]
    environment = {"PYTHONPATH": os.pathsep.join([str(LIBRARY), *sys.path])}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_name_in_the_table_leads_somewhere():
    script = """
import importlib
from jobreaper.earlier_release import NAMES
for module, places in NAMES.items():
    found = importlib.import_module(f"jobreaper.{module}")
    for name, place in places.items():
        importlib.import_module(place) if name == "*" else getattr(found, name)

from jobreaper.dropbox import folder_of, names_in
from jobreaper.kernel.control import adopt_orphans, call
from jobreaper.policy import ENFORCE, OBSERVE, Policy
from jobreaper.schedulers.slurm.marks import job_named, of
from jobreaper.spool.find import read
from jobreaper.spool.layout import index_path, record_name
from jobreaper.spool.live import forget, load, load_all, of_job
"""
    python("-c", script)
    assert set(lifecycle.PUBLIC) == set(earlier_release.NAMES["lifecycle"])


def test_a_name_that_no_release_had_is_still_an_error():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("jobreaper.spool.nothing")
    assert not hasattr(lifecycle, "nothing")


def test_a_script_can_make_a_job_with_flat_fields():
    script = """
from jobreaper import lifecycle
from jobreaper.model import Job, ProcessId
job = Job("run", "7", 2001, "boot", 5, "a", tag=9, anchor=ProcessId(3, 4))
job = job._replace(label="seven", cgroup="/c")
assert (job.label, job.tag, job.cgroup, job.tracking.anchor) == ("seven", 9, "/c", (3, 4))
assert Job.from_json(job.to_json()) == job
"""
    python("-c", script)


def test_a_scripts_notes_are_kept_and_ce4048b_finds_the_note_that_it_needs():
    script = """
import json
from jobreaper import lifecycle
from jobreaper.model import Job
from jobreaper.policy import Policy
from jobreaper.state import job_files
watch = lifecycle.watch_for(Job("own", "7", 2001, "boot", 5), Policy(), folder="a")
stored = json.loads(json.dumps(job_files.to_json(watch)))
assert job_files.from_json(stored).notes == stored["notes"] == {"folder": "a", "installed": True}
"""
    python("-c", script)


def test_the_removal_script_runs_by_its_earlier_name():
    script = """
import runpy
from jobreaper.install import package_removal
package_removal.main = lambda: print("ran")
runpy.run_module("jobreaper.checkup.removal", run_name="__main__")
"""
    assert python("-c", script) == "ran\n"


def test_the_library_itself_uses_no_earlier_name():
    script = """
import importlib, pkgutil, sys, jobreaper
for module in pkgutil.walk_packages(jobreaper.__path__, "jobreaper."):
    name = module.name.partition(".")[2]
    if name not in sys.argv[1:]:
        importlib.import_module(module.name)
        assert "jobreaper.earlier_release" not in sys.modules, name
"""
    stubs = set(earlier_release.NAMES) - {"lifecycle"}
    python("-c", script, "__main__", "earlier_release", *stubs)


def entry_points():
    page = (REPOSITORY / "docs/contributing.md").read_text()
    section = page.partition("## The public Python interface")[2].partition("\n## ")[0]
    return set(re.findall(r"`(jobreaper[\w.]+):(\w+)`", section))


def test_every_entry_point_in_the_manual_exists():
    imports = [
        f"from {module} import {name}; assert callable({name})" for module, name in entry_points()
    ]
    assert len(imports) >= 13
    python("-c", "\n".join(imports))


def test_hook_scripts_and_fresh_interpreters_use_only_entry_points():
    scripts = "\n".join(
        path.read_text() for path in (REPOSITORY / "hooks").iterdir() if path.is_file()
    )
    sources = "\n".join(path.read_text() for path in LIBRARY.rglob("*.py"))
    imports = [
        *re.findall(r"from (jobreaper[\w.]*) import ([\w, ]+)", scripts),
        *re.findall(r"from (jobreaper[\w.]*) import (\w+);", sources),
    ]
    used = {(module, name) for module, names in imports for name in names.split(", ")}
    assert ("jobreaper.cluster.agent", "main") in used
    assert used <= entry_points()


def test_run_loads_all_that_the_library_imports_late():
    script = """
import sys
from jobreaper.run import supervisor
supervisor._load_what_the_end_needs()
for name, module in sys.modules.items():
    if name.startswith("jobreaper."):
        print(name, module.__file__)
"""
    loaded = dict(line.split(" ", 1) for line in python("-c", script).splitlines())
    late = {
        module
        for path in loaded.values()
        if not path.endswith(("/adapter.py", "/pbs/__init__.py"))  # a job of `run` has no scheduler
        for module in imported_in_functions(LIBRARY / path)
    }
    # It has read the policy by then, its job has no other node, and it uses no earlier name.
    unneeded = ("jobreaper.config.", "jobreaper.cluster", "jobreaper.earlier_release")
    assert {name for name in late - loaded.keys() if not name.startswith(unneeded)} == set()


def imported_in_functions(path):
    functions = (n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.FunctionDef))
    for node in (each for function in functions for each in ast.walk(function)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jobreaper"):
            is_package = (LIBRARY / node.module.replace(".", "/")).is_dir()
            for name in node.names:
                yield f"{node.module}.{name.name}" if is_package else node.module
