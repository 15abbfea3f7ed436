"""Wires one host's Grid Engine, unwires it and checks it. Each value is set for that host only."""

from __future__ import annotations

import ast
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from jobreaper.config.policy import ENFORCE, EVERY_QUEUE, Policy, Wiring
from jobreaper.errors import UsageError
from jobreaper.kernel import proc
from jobreaper.light_typing import Any
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import Central, Change, Finding, InstallRequest, Plan
from jobreaper.schedulers.sge import NAME, adapter, server
from jobreaper.state import install_notes
from jobreaper.wiring import findings, hook_files, plans

_METHOD = "{} $job_pid || /bin/kill -s KILL -- -$job_pid"
# As this release or an earlier one sets them.
_OUR_WRAPPERS = hook_files.paths("shepherd_cmd")
_OUR_METHODS = tuple(map(_METHOD.format, hook_files.paths("terminate_method")))

_GLOBAL = "global"  # the name of the configuration that all hosts share
_DELAY = "The execd takes up a change of shepherd_cmd with its next load report."
_IMAGE_ADVICE = (
    "The qmaster has not been told: on an admin host, run this command once with -w NODES.",
    "If the site has its own shepherd_cmd or terminate_method, see docs/images.md.",
)


def survey() -> dict[str, Any]:
    notes = adapter.read_notes()
    return {"notes": notes.to_json() if notes else None, "hooks": hook_files.folder_to_write()}


def centrally(wanted: InstallRequest, state: dict[str, Any]) -> Central:
    notes = adapter.Notes.from_json(state["notes"]) if state["notes"] else adapter.Notes({})
    if wanted.image:
        return _in_image(notes, wanted)
    host = _exec_host(state["node"])
    if every := notes.queues.pop(EVERY_QUEUE, None):  # as an image has it
        others = [name for name in _queues_on(host) if name not in notes.queues]
        notes.queues.update(dict.fromkeys(others, every))
        if EVERY_QUEUE in wanted.queues and others:  # as `doctor` names them
            wanted = wanted._replace(queues=sorted({*wanted.queues, *others} - {EVERY_QUEUE}))
    if wanted.remove:
        return _uninstall(host, notes, wanted.queues)
    folder = state.get("hooks", hook_files.EARLIER_FOLDER)  # the node may have an earlier release
    return _install(host, notes, wanted, folder)


def on_node(wanted: InstallRequest, order: dict[str, Any]) -> Plan:
    """The hook files stay at uninstall: running jobs, and the execd until it hears, call them."""
    if order["notes"] is None:
        return Plan(plans.remove_notes(NAME))
    notes = plans.write_twice(install_notes.name(NAME), order["notes"].encode())
    if wanted.remove:
        return Plan(notes, stays_wired=True)
    site_shepherd = _noted_site_shepherd() if wanted.image else order["site_shepherd"]
    wrapper = hook_files.render("shepherd_cmd", SITE_SHEPHERD_CMD=site_shepherd)
    changes = plans.write_hook("shepherd_cmd", wrapper)
    changes += plans.write_hook("terminate_method", hook_files.render("terminate_method"))
    return Plan(changes + notes, plans.check_interpreter())


def _in_image(notes: adapter.Notes, wanted: InstallRequest) -> Central:
    """The node's own part. The qmaster's settings are for each host, and an image is of none."""
    queues = dict(notes.queues)
    if not wanted.remove:
        for name in wanted.queues or [*queues, EVERY_QUEUE]:
            queue = queues.get(name, adapter.Queue(wanted.observe, "NONE", had_override=False))
            queues[name] = queue._replace(observe=wanted.observe)
    elif wanted.queues and EVERY_QUEUE in queues:
        raise UsageError("this image is wired for every queue: uninstall all, then install some")
    else:
        for name in _chosen(wanted.queues, list(queues), "this image"):
            del queues[name]
    order = {"notes": notes._replace(queues=queues).to_json() if queues else None}
    return Central(order=order, advice=_IMAGE_ADVICE[: 1 if wanted.remove else 2])


def _noted_site_shepherd() -> str:
    """That in the wrapper, if it was copied into the image from a wired node."""
    script = plans.read_file(hook_files.path_in_use("shepherd_cmd")) or b""
    value = re.search(r"(?m)^SITE_SHEPHERD_CMD = (.*)", os.fsdecode(script))
    return str(ast.literal_eval(value[1])) if value else ""


def _install(host: str, notes: adapter.Notes, wanted: InstallRequest, folder: str) -> Central:
    """With no queues named: all on this host. Queues that were wired before stay so."""
    wrapper, method = f"{folder}/shepherd_cmd", _METHOD.format(f"{folder}/terminate_method")
    own, observe = _configuration(host), wanted.observe
    if (own or {}).get("shepherd_cmd") not in _OUR_WRAPPERS:
        notes = notes._replace(
            shepherd_override=(own or {}).get("shepherd_cmd"),
            had_host_configuration=own is not None,
        )
    methods: list[Change] = []
    for name in _chosen(wanted.queues, _queues_on(host), host):
        in_force = _terminate_method(name, host)
        if in_force in _OUR_METHODS:
            queue = notes.queues.get(name, adapter.Queue(observe, "NONE", had_override=False))
        else:
            queue = adapter.Queue(observe, in_force, _has_own_terminate_method(name, host))
        notes.queues[name] = queue._replace(observe=observe)
        if observe and in_force in _OUR_METHODS:
            methods.append(_restore_method(name, host, queue))
        elif not observe and in_force != method:
            description = f"set terminate_method of {name}@{host}, in place of {in_force}"
            methods.append(Change(description, partial(_set_terminate_method, name, host, method)))

    order = {"notes": notes.to_json(), "site_shepherd": _site_shepherd(notes)}
    # After the node's files: a shepherd_cmd that is missing puts the host's queues in error.
    if (own or {}).get("shepherd_cmd") == wrapper:
        return Central(order=order, after=methods)
    save = partial(_save_configuration, host, {**(own or {}), "shepherd_cmd": wrapper})
    wrap = Change(f"set shepherd_cmd of {host} to {wrapper}", save)
    return Central(order=order, after=[wrap, *methods], advice=[_DELAY])


def _uninstall(host: str, notes: adapter.Notes, queues: Sequence[str]) -> Central:
    present = _queues_on(host)
    changes = []
    for name in _chosen(queues, list(dict.fromkeys([*present, *notes.queues])), host):
        queue = notes.queues.pop(name, adapter.Queue(False, "NONE", had_override=False))
        if name in present and _terminate_method(name, host) in _OUR_METHODS:
            changes.append(_restore_method(name, host, queue))
    if notes.queues:
        return Central(changes, {"notes": notes.to_json()})
    own = _configuration(host) or {}
    if own.get("shepherd_cmd") not in _OUR_WRAPPERS:
        return Central(changes, {"notes": None})
    if notes.shepherd_override is None:
        del own["shepherd_cmd"]
    else:
        own["shepherd_cmd"] = notes.shepherd_override
    former = own if own or notes.had_host_configuration else None
    changes.append(
        Change(
            f"set shepherd_cmd of {host} back to {notes.shepherd_override or 'the global one'}",
            partial(_save_configuration, host, former),
        )
    )
    return Central(changes, {"notes": None}, advice=[_DELAY])


def _chosen(wanted: Sequence[str], present: list[str], host: str) -> list[str]:
    for name in wanted:
        if name not in present:
            raise UsageError(f"{host} has no queue {name!r}; it has: {' '.join(present) or 'none'}")
    return list(wanted or present)


def _restore_method(name: str, host: str, queue: adapter.Queue) -> Change:
    former = queue.former_method if queue.had_override else None
    return Change(
        f"set terminate_method of {name}@{host} back to {former or 'that of the queue'}",
        partial(_set_terminate_method, name, host, former),
    )


def _site_shepherd(notes: adapter.Notes) -> str:
    """A site's own shepherd_cmd runs on, under ours."""
    command = notes.shepherd_override
    if command is None:
        command = (_configuration(_GLOBAL) or {}).get("shepherd_cmd", "none")
    return "" if command.lower() == "none" or hook_files.is_our_command(command) else command


def examine(policy: Policy, reinstall: str) -> Iterator[Finding]:
    for name in ("shepherd_cmd", "terminate_method"):
        yield from findings.of_hook(hook_files.path(name), reinstall)


def examine_centrally(node: str, modes: Wiring) -> Iterator[Finding]:
    host = _exec_host(node)
    reinstall = findings.from_afar(findings.reinstall(NAME, modes), host)
    if (_configuration(host) or {}).get("shepherd_cmd") not in _OUR_WRAPPERS:
        yield Finding("setting", f"the shepherd_cmd of {host} is not ours", reinstall)
    for name in _queues_on(host):
        method = _terminate_method(name, host)
        mode = modes.get(name, modes.get(EVERY_QUEUE))
        observe = " --observe" * (mode != ENFORCE)
        mend = f"jobreaper install sge --queue {name}{observe} -w {host}"
        if mode == ENFORCE and method not in _OUR_METHODS:
            yield Finding(
                "terminate-method", f"{name}@{host} has the terminate_method {method}", mend
            )
        elif mode is None:
            yield Finding("queue-unwired", f"{name}@{host} is not wired", mend, is_fault=False)
    for instance in commands.run("qselect", "-qs", "E", "-q", f"*@{host}", empty_if="").split():
        problem = f"{instance} is in error; `qstat -f -explain E` says why"
        yield Finding("queue-error", problem, f"qmod -cq {instance}")


def hooks_in_force() -> Iterator[str]:
    host = _exec_host(proc.node_name())
    for name in (host, _GLOBAL):
        yield (_configuration(name) or {}).get("shepherd_cmd", "")
    yield from (_terminate_method(name, host) for name in _queues_on(host))


def _exec_host(name: str) -> str:
    """The name by which Grid Engine knows a host."""
    return server.qconf("-se", name)["hostname"]


def _queues_on(host: str) -> list[str]:
    return [
        name.partition("@")[0]
        for name in commands.run("qselect", "-q", f"*@{host}", empty_if="").split()
    ]


def _terminate_method(queue: str, host: str) -> str:
    """The one in force on that host."""
    return server.qconf("-sq", f"{queue}@{host}")["terminate_method"]


def _has_own_terminate_method(queue: str, host: str) -> bool:
    return f"[{host}=".lower() in server.qconf("-sq", queue)["terminate_method"].lower()


def _set_terminate_method(queue: str, host: str, method: str | None) -> None:
    """For one host, in one request: installs on other hosts cannot undo it. None inherits."""
    if method is None:
        commands.run("qconf", "-purge", "queue", "terminate_method", f"{queue}@{host}")
    else:
        commands.run("qconf", "-mattr", "queue", "terminate_method", method, f"{queue}@{host}")


def _configuration(name: str) -> dict[str, str] | None:
    """A host's own configuration, if it has one, or the global one."""
    if name != _GLOBAL and not commands.run(
        "qconf", "-sconf", name, empty_if="configuration .* not defined"
    ):
        return None
    return server.qconf("-sconf", name)


def _save_configuration(name: str, settings: Mapping[str, str] | None) -> None:
    """None removes a host's configuration."""
    existed = _configuration(name) is not None
    if settings is None:
        commands.run("qconf", "-dconf", name)
    else:
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, name)  # qconf takes the host from the file's name
            with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
                file.writelines(f"{key} {value}\n" for key, value in settings.items())
            commands.run("qconf", "-Mconf" if existed else "-Aconf", path)
    if name != _GLOBAL:
        # An execd that started with no configuration of its own hears of one only with the global.
        _save_configuration(_GLOBAL, server.qconf("-sconf", _GLOBAL))
