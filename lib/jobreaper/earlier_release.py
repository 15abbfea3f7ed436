"""Keeps the names of release ce4048b working. The rest of the library does not use them.

- A fresh process may ask for one: the command that another node sends, a package's removal script,
  or a site's own script. The finder in `__init__.py` makes the module from `NAMES`.
- A `run`, a `qrsh` waiter or a hook of that release may outlast an upgrade, and import a module
  only when its job ends. It has no such finder, so each of those modules has a stub on disk.

The second kind still holds that release's modules. So this one imports ours only in functions.
"""

from __future__ import annotations

import importlib
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType, SimpleNamespace

from jobreaper.light_typing import Any

_HERE = "jobreaper.earlier_release"
_START = "jobreaper.lifecycle.job_start"
_END = "jobreaper.lifecycle.job_end"
_BASE = "jobreaper.schedulers.base"
_MARKS = {"*": "jobreaper.schedulers.marks"}

# For each earlier module: where each of its names is now, as MODULE or MODULE:NEW_NAME.
# "*" stands for all other names.
NAMES: dict[str, dict[str, str]] = {
    # Commands. Every release sends the first to other nodes.
    "cluster.agent": {"main": "jobreaper.cli.agent"},
    "checkup": {},
    "checkup.removal": {"main": "jobreaper.install.package_removal"},
    # For a site's scripts.
    "lifecycle": {
        **dict.fromkeys(("new_attempt", "enclose", "start", "deadline", "note_fault"), _START),
        "watch_for": f"{_HERE}:_watch_for",
        "terminate": f"{_HERE}:_terminate",
        "end": _END,
        **dict.fromkeys(("Ending", "EXITED", "TERMINATED", "SUPERVISOR_LOST", "STALE"), _BASE),
    },
    "policy": {"*": "jobreaper.config.policy"},
    "spool.layout": {"*": "jobreaper.spool.append"},
    "spool.live": {"Watch": "jobreaper.model:TrackedJob", "*": "jobreaper.state.job_files"},
    # For running processes. These have stubs.
    "causes": {"inquest": f"{_HERE}:_INQUEST"},
    "config_syntax": {"parse": f"{_HERE}:_parse_policy"},
    "dropbox": {"*": "jobreaper.state.user_folders"},
    "kernel.control": {
        "held": "jobreaper.kernel.libc:supervisor_held",  # which takes no permit, as then
        "*": "jobreaper.kernel.libc",
    },
    "reaper": {"Reaper": f"{_HERE}:_stages"},
    "report.owner": {"leave_report": "jobreaper.lifecycle.owner_report"},
    "residue.scratch": {"discard": "jobreaper.residue.scratch_folders"},
    "spool.expiry": {"keep_refused_end": "jobreaper.state.refused_ends:keep"},
    "spool.find": {"*": "jobreaper.spool.reading"},
    # A `qrsh` waiter asks for these after `config_syntax`, which has brought it the finder.
    **{f"schedulers.{name}.marks": _MARKS for name in ("torque", "slurm", "htcondor")},
}

# All that a `qrsh` waiter reads of the policy. Its `Policy` refuses the keys that came later.
_WAITERS_KEYS = ("mode", "owner_report", "remove_ipc", "log")

_IN_EARLIER_PROCESS = not hasattr(sys.modules["jobreaper"], "_EarlierModules")
_our_modules: dict[str, ModuleType] = {}  # while an earlier process runs its own code


def look_up(module: str, name: str) -> Any:
    """What an earlier module's name stands for now."""
    places = NAMES[module.removeprefix("jobreaper.")]
    if name.startswith("__") or not (place := places.get(name) or places.get("*")):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    path, _, new_name = place.partition(":")
    with _this_release():
        if name != "main":
            accept_flat_jobs()
        found = globals()[new_name] if path == _HERE else _imported(path, new_name or name)
    return partial(_call, found) if _IN_EARLIER_PROCESS and callable(found) else found


def _imported(path: str, name: str) -> Any:
    return getattr(importlib.import_module(path), name)


def names_of(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of an earlier module."""
    return partial(look_up, module)


def find_spec(module: str) -> ModuleSpec | None:
    if (places := NAMES.get(module.removeprefix("jobreaper."))) is None:
        return None
    loader: Any = _Loader()
    return ModuleSpec(module, loader, is_package=not places)


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = names_of(module.__name__)

    def get_code(self, module: str) -> CodeType:
        """For `python -m`."""
        return compile(f"from {module} import main; raise SystemExit(main())", module, "exec")


def accept_flat_jobs() -> None:
    """Lets this process name the fields of a job's `tracking` as the job's own, as they were.

    It can read a tracked job's `notes` too.
    """
    from jobreaper import model

    job_class: Any = model.Job
    if hasattr(job_class, "cgroup"):
        return

    def accepting(make: Callable[..., model.Job]) -> Callable[..., model.Job]:
        def flat(*arguments: Any, **fields: Any) -> model.Job:
            moved = {name: fields.pop(name) for name in model.Tracking._fields if name in fields}
            job = make(*arguments, **fields)
            return job.tracked_by(**moved) if moved else job

        return flat

    job_class.__new__ = accepting(job_class.__new__)
    job_class._replace = accepting(job_class._replace)
    for name in model.Tracking._fields:
        setattr(job_class, name, property(lambda job, name=name: getattr(job.tracking, name)))  # type: ignore[misc]
    tracked_class: Any = model.TrackedJob
    tracked_class.notes = property(_notes_of)


def _notes_of(tracked: Any) -> Any:
    from jobreaper.state import job_files

    return job_files.to_json(tracked)["notes"]


def _watch_for(job: Any, policy: Any, **notes: Any) -> Any:
    from jobreaper.lifecycle import job_start

    return job_start.tracked_job_for(job, policy, notes or None)


def _terminate(tracked: Any, policy: Any, *, by: str, main: int, skip: Any = None) -> Any:
    from jobreaper.lifecycle import job_end
    from jobreaper.reaping.search import own_callers

    callers = own_callers()._replace(also=skip)
    return job_end.terminate(tracked, policy, by=by, main=main, callers=callers)


# The rest serves only processes that outlast the upgrade.


@contextmanager
def _this_release() -> Iterator[None]:
    """The two releases have modules of the same names, so they take turns in `sys.modules`."""
    if not _IN_EARLIER_PROCESS:
        yield
        return
    earlier = _take_modules_out()
    sys.modules.update(_our_modules)
    try:
        yield
    finally:
        _our_modules.update(_take_modules_out())
        sys.modules.update(earlier)


def _take_modules_out() -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] == "jobreaper"]
    return {name: sys.modules.pop(name) for name in names}


def _call(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Calls a function of ours with the caller's values, and raises the caller's errors."""
    earlier_errors = sys.modules["jobreaper.errors"]
    with _this_release():
        from jobreaper.errors import Failure, PolicyError

        try:
            return function(*map(_converted, arguments), **options)
        except PolicyError as error:
            raise earlier_errors.PolicyError(str(error)) from None
        except Failure as error:
            raise earlier_errors.Failure(str(error)) from None


def _converted(value: Any) -> Any:
    """Both releases read and write the same JSON."""
    from jobreaper.model import Job
    from jobreaper.state import job_files

    if type(value).__name__ == "Job":
        return Job.from_json(value.to_json())
    if type(value).__name__ == "Watch":
        stored = json.dumps({**value._asdict(), "job": value.job.to_json()})
        return job_files.from_json(json.loads(stored))
    return value


def _stages(search: Any, *arguments: Any, observe: bool, **options: Any) -> SimpleNamespace:
    """In place of the earlier `Reaper`. Our gate looks and decides anew, and sends the signals."""
    from jobreaper import config
    from jobreaper.config.policy import ENFORCE, OBSERVE
    from jobreaper.reaping.decision import Orders
    from jobreaper.reaping.search import Search, own_callers
    from jobreaper.reaping.stages import Stages

    jobs = [_converted(job) for job in search.jobs]
    policy, _ = config.load_for_hook()  # for the vetoes; the caller has settled the mode
    modes = {job.key: OBSERVE if observe else ENFORCE for job in jobs}
    orders = Orders(policy, modes, callers=own_callers()._replace(also=search._skip))
    stages = Stages(Search(jobs, orders), *arguments, **options)
    return SimpleNamespace(run=partial(_call, stages.run))


def _parse_policy(content: bytes, path: str) -> dict[str, Any]:
    from jobreaper.config import syntax

    def kept(settings: dict[str, Any]) -> dict[str, Any]:
        return {key: settings[key] for key in _WAITERS_KEYS if key in settings}

    settings = syntax.parse(content, path)
    queues = {name: kept(own) for name, own in settings.get("queues", {}).items()}
    return {**kept(settings), "queues": queues}


def _gather(tracked: Any) -> Any:
    from jobreaper.lifecycle import kernel_events

    return kernel_events.gather(tracked)


_INQUEST = SimpleNamespace(gather=partial(_call, _gather))
