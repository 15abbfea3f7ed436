"""What an admin does on the node, and reads there, by the library's entry points."""

import json
from pathlib import Path

from jobreaper.cluster import other_nodes
from jobreaper.lifecycle import on_request
from jobreaper.ps import listing
from jobreaper.reap import on_node as reap_on_node
from jobreaper.schedulers.sge import adapter as sge_site
from jobreaper.spool import reading
from jobreaper.state import install_notes, job_files
from jobreaper.sweep import steps as sweeping
from tests.simulated.cluster import ADDRESSES
from tests.simulated.stand_ins import forget_last_command


def install(scheduler, **modes):
    """Leaves the notes that `install` would. With no queue named, every queue is enforced."""
    modes = {name.replace("others", "*"): mode for name, mode in modes.items()} or {"*": "enforce"}
    if scheduler == "sge":
        queues = {q: sge_site.Queue(mode == "observe", "NONE", False) for q, mode in modes.items()}
        text = sge_site.Notes(queues).to_json()
    elif scheduler == "htcondor":
        log = Path(install_notes.path(scheduler)).with_name("StarterLog")
        text = install_notes.as_text({"mode": modes["*"], "drop_in": "", "starter_log": str(log)})
    else:
        text = install_notes.as_text({"modes": modes, "mom_priv": "", "links": {}})
    mark = Path(install_notes.mark_path(scheduler))
    mark.parent.mkdir(parents=True, exist_ok=True)
    mark.touch()
    notes_of(scheduler).write_text(text)


def uninstall(scheduler):
    notes_of(scheduler).unlink()
    Path(install_notes.mark_path(scheduler)).unlink()


def notes_of(scheduler):
    return Path(install_notes.path(scheduler))


def is_installed(scheduler):
    return install_notes.has(scheduler)


def sweep(node, *, dry_run=False):
    """Its lines. One that makes the exit status 1 ends in `!`."""
    _new_command(node)
    deeds = sweeping.run(node.policy, dry_run=dry_run)
    return [f"{f'{job}: ' if job else ''}{what}{'!' * undone}" for job, what, undone in deeds]


def ps(node, **request):
    _new_command(node)
    return listing.run(request, node.policy)


def ps_row(node, process, **request):
    return next(row for row in ps(node, **request)["processes"] if row["pid"] == process.pid)


def listed(node, **request):
    return {node.processes.living[row["pid"]] for row in ps(node, **request)["processes"]}


def rogues(node, **request):
    return listed(node, verdicts=["rogue"], **request)


def reap(job, *, pids=(), dry_run=False, force=False, ended=None, facts=None):
    _new_command(job.node)
    request = {"job": other_nodes.portable(job.described), "started": job.started, "ended": ended}
    request.update(pids=[each.pid for each in pids], dry_run=dry_run, force=force, facts=facts)
    return reap_on_node.run(request, job.node.policy)


def hear_of_end(job, *, policy_fault="", **request):
    """The call from the job's first node. Gives the fates that are not 0."""
    _new_command(job.node)
    node, first = job.node, job.described.nodes[0]
    request = {
        "job": {**other_nodes.portable(job.described), "addresses": [ADDRESSES[first]]},
        "age": node.clock.wall - job.started,
        "stages": [stage for stage in node.policy.stages if stage.to == "all"],
        "observe": False,
        **request,
    }
    reply = on_request.end(request, node.policy, policy_fault=policy_fault)
    return {fate: count for fate, count in reply["fates"].items() if count}


def records(node, label):
    def complain(complaint):
        raise AssertionError(complaint)

    return reading.of_job([node.policy.spool], label, complain)


def log_lines(node):
    log = Path(node.policy.log)
    return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []


def logged(node):
    return [line["event"] for line in log_lines(node)]


def at_work_on(*names):
    """As another hook or sweep would be, for as long as the `with` lasts."""
    return job_files.claim(names)


def _new_command(node):
    forget_last_command()
    node.clock.advance(1)
