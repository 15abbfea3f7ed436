"""What can be wrong with a Grid Engine host's wiring."""

from __future__ import annotations

from collections.abc import Iterator

from jobreaper.errors import Failure
from jobreaper.kernel import proc
from jobreaper.light_typing import Any
from jobreaper.policy import ENFORCE, OBSERVE, Policy
from jobreaper.schedulers import commands, findings, queue_modes
from jobreaper.schedulers.findings import TRIAL_NAME, Finding
from jobreaper.schedulers.sge import qconf, site, wiring

NEEDS_ROOT_SSH = True


def modes() -> queue_modes.Modes:
    if not (notes := site.read()):
        raise Failure(f"{site.NOTES} is missing")
    return {name: OBSERVE if queue.observe else ENFORCE for name, queue in notes.queues.items()}


def examine(policy: Policy) -> Iterator[Finding]:
    for path in (wiring.WRAPPER, wiring.METHOD_FILE):
        yield from findings.of_hook(path, findings.reinstall("sge", modes()))


def state() -> dict[str, Any]:
    return {"node": proc.node_name(), "modes": modes()}


def examine_centrally(state: dict[str, Any]) -> Iterator[Finding]:
    host, wired = qconf.exec_host(state["node"]), state["modes"]
    reinstall = findings.from_afar(findings.reinstall("sge", wired), host)
    if (qconf.configuration(host) or {}).get("shepherd_cmd") != wiring.WRAPPER:
        yield Finding("setting", f"the shepherd_cmd of {host} is not ours", reinstall)
    for name in qconf.queues_on(host):
        method = qconf.terminate_method(name, host)
        observe = " --observe" * (wired.get(name) != ENFORCE)
        mend = f"jobreaper install sge --queue {name}{observe} -w {host}"
        if wired.get(name) == ENFORCE and method != wiring.METHOD:
            yield Finding(
                "terminate-method", f"{name}@{host} has the terminate_method {method}", mend
            )
        elif name not in wired:
            yield Finding("queue-unwired", f"{name}@{host} is not wired", mend, is_fault=False)
    for instance in commands.run("qselect", "-qs", "E", "-q", f"*@{host}", empty_if="").split():
        problem = f"{instance} is in error; `qstat -f -explain E` says why"
        yield Finding("queue-error", problem, f"qmod -cq {instance}")


def hooks_in_force() -> Iterator[str]:
    host = qconf.exec_host(proc.node_name())
    for name in (host, qconf.GLOBAL):
        yield (qconf.configuration(name) or {}).get("shepherd_cmd", "")
    yield from (qconf.terminate_method(name, host) for name in qconf.queues_on(host))


def submission(host: str, queue: str) -> list[str]:
    options = f"-terse -N {TRIAL_NAME} -S /bin/sh -wd / -j y -o /dev/null -q {queue or '*'}@{host}"
    return [commands.beside("qconf", "qsub"), *options.split()]
