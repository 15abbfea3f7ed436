"""Wire one host's Grid Engine, and unwire it. Every value is set for that host alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from jobreaper.errors import UsageError
from jobreaper.light_typing import Any
from jobreaper.schedulers import hook_files, wiring
from jobreaper.schedulers.sge import qconf, site
from jobreaper.schedulers.wiring import Central, Change, Plan, Wish

WRAPPER = f"{hook_files.FOLDER}/shepherd_cmd"
METHOD_FILE = f"{hook_files.FOLDER}/terminate_method"
METHOD = f"{METHOD_FILE} $job_pid || /bin/kill -s KILL -- -$job_pid"

_DELAY = "The execd takes up a change of shepherd_cmd with its next load report."


def survey() -> dict[str, Any]:
    return {"notes": notes.to_json() if (notes := site.read()) else None}


def centrally(wish: Wish, state: dict[str, Any]) -> Central:
    host = qconf.exec_host(state["node"])
    notes = site.Notes.from_json(state["notes"]) if state["notes"] else site.Notes({})
    if wish.remove:
        return _uninstall(host, notes, wish.queues)
    return _install(host, notes, wish.queues, observe=wish.observe)


def on_node(wish: Wish, order: dict[str, Any]) -> Plan:
    """The hook files stay at uninstall: running jobs, and the execd until it hears, call them."""
    if order["notes"] is None:
        return Plan(wiring.remove_file(site.NOTES))
    notes = wiring.write_file(site.NOTES, order["notes"].encode())
    if wish.remove:
        return Plan(notes, stays_wired=True)
    wrapper = hook_files.render("shepherd_cmd", SITE_SHEPHERD_CMD=order["site_shepherd"])
    changes = wiring.write_file(WRAPPER, wrapper, 0o755)
    changes += wiring.write_file(METHOD_FILE, hook_files.render("terminate_method"), 0o755)
    return Plan(changes + notes, wiring.check_interpreter())


def _install(host: str, notes: site.Notes, queues: Sequence[str], *, observe: bool) -> Central:
    """With no queues named: all on this host. Queues that were wired before stay so."""
    own = qconf.configuration(host)
    if (own or {}).get("shepherd_cmd") != WRAPPER:
        notes = notes._replace(
            shepherd_override=(own or {}).get("shepherd_cmd"),
            had_host_configuration=own is not None,
        )
    methods: list[Change] = []
    for name in _chosen(queues, qconf.queues_on(host), host):
        in_force = qconf.terminate_method(name, host)
        if in_force == METHOD:
            queue = notes.queues.get(name, site.Queue(observe, "NONE", had_override=False))
        else:
            queue = site.Queue(observe, in_force, qconf.has_own_terminate_method(name, host))
        notes.queues[name] = queue._replace(observe=observe)
        if observe and in_force == METHOD:
            methods.append(_restore_method(name, host, queue))
        elif not observe and in_force != METHOD:
            description = f"set terminate_method of {name}@{host}, in place of {in_force}"
            methods.append(
                Change(description, partial(qconf.set_terminate_method, name, host, METHOD))
            )

    order = {"notes": notes.to_json(), "site_shepherd": _site_shepherd(notes)}
    # After the node's files: a shepherd_cmd that is missing puts the host's queues in error.
    if (own or {}).get("shepherd_cmd") == WRAPPER:
        return Central(order=order, after=methods)
    save = partial(qconf.save_configuration, host, {**(own or {}), "shepherd_cmd": WRAPPER})
    wrap = Change(f"set shepherd_cmd of {host} to {WRAPPER}", save)
    return Central(order=order, after=[wrap, *methods], advice=[_DELAY])


def _uninstall(host: str, notes: site.Notes, queues: Sequence[str]) -> Central:
    present = qconf.queues_on(host)
    changes = []
    for name in _chosen(queues, list(dict.fromkeys([*present, *notes.queues])), host):
        queue = notes.queues.pop(name, site.Queue(False, "NONE", had_override=False))
        if name in present and qconf.terminate_method(name, host) == METHOD:
            changes.append(_restore_method(name, host, queue))
    if notes.queues:
        return Central(changes, {"notes": notes.to_json()})
    own = qconf.configuration(host) or {}
    if own.get("shepherd_cmd") != WRAPPER:
        return Central(changes, {"notes": None})
    if notes.shepherd_override is None:
        del own["shepherd_cmd"]
    else:
        own["shepherd_cmd"] = notes.shepherd_override
    former = own if own or notes.had_host_configuration else None
    changes.append(
        Change(
            f"set shepherd_cmd of {host} back to {notes.shepherd_override or 'the global one'}",
            partial(qconf.save_configuration, host, former),
        )
    )
    return Central(changes, {"notes": None}, advice=[_DELAY])


def _chosen(wanted: Sequence[str], present: list[str], host: str) -> list[str]:
    for name in wanted:
        if name not in present:
            raise UsageError(f"{host} has no queue {name!r}; it has: {' '.join(present) or 'none'}")
    return list(wanted or present)


def _restore_method(name: str, host: str, queue: site.Queue) -> Change:
    former = queue.former_method if queue.had_override else None
    return Change(
        f"set terminate_method of {name}@{host} back to {former or 'that of the queue'}",
        partial(qconf.set_terminate_method, name, host, former),
    )


def _site_shepherd(notes: site.Notes) -> str:
    """A site's own shepherd_cmd runs on, under ours."""
    command = notes.shepherd_override
    if command is None:
        command = (qconf.configuration(qconf.GLOBAL) or {}).get("shepherd_cmd", "none")
    return "" if command.lower() == "none" or hook_files.is_our_command(command) else command
