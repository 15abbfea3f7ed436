"""`ps`, `--check`, `sweep` and the metrics agree on what is spared or handed on."""

import pytest

from jobreaper.config.policy import Spare
from jobreaper.kernel import memory
from jobreaper.kernel.ipc import Shared
from jobreaper.ps import monitoring
from tests.simulated import commands
from tests.simulated.clock import HOUR
from tests.simulated.commands import sweep
from tests.simulated.jobs import htcondor_job, sge_job, slurm_job, torque_job
from tests.simulated.test_shared_servers import connect, serve

ENDS = [
    *((start, end) for start in (sge_job, slurm_job, torque_job) for end in ("end", "vanish")),
    (htcondor_job, "vanish"),
]


@pytest.fixture(autouse=True)
def _installed(node):
    for scheduler in ("sge", "slurm", "torque", "htcondor"):
        commands.install(scheduler)
    node.set_policy(metrics_file=str(node.disk.folder("/var/lib/metrics") / "jobreaper.prom"))


def by_entry(node, job, start):
    """Gives the exempt process, and what ends its exemption with no hook."""
    node.set_policy(spare=(Spare("licences", HOUR, program=("lmgrd",)),))
    return job.leave("lmgrd"), lambda: node.clock.advance(HOUR)


def by_address(node, job, start):
    return serve(job), start(node, "8.0" if start is htcondor_job else "8").vanish


def by_connection(node, job, start):
    server = serve(job, "/tmp/private", "server")
    other = start(node, "8.0" if start is htcondor_job else "8")
    client = connect(node, other.run("client"), server)
    return server, lambda: (node.processes.exit(client), other.vanish())


def listed(node):
    """The rogues and the spared, on which `ps --json`, plain `ps` and `--check` must agree."""
    found = [commands.listed(node, verdicts=[each]) for each in ("rogue", "spared")]
    assert found == [commands.listed(node, verdicts=[v], brief=True) for v in ("rogue", "spared")]
    reply = commands.ps(node, verdicts=["rogue"], brief=True)
    line = monitoring.check_line(
        reply["processes"], "", reply["unknown"], [], with_nodes=False, spared=reply["spared"]
    )
    assert line.startswith("OK") == (not found[0])
    assert reply["spared"] == len(found[1])
    return found


def hold_file_5(monkeypatch, holder):
    def shared(processes):
        return {each.id: ["file 5"] * (each.id == holder.id) for each in processes}

    monkeypatch.setattr(memory, "shared", shared)


def metrics(node):
    lines = node.disk.path("/var/lib/metrics/jobreaper.prom").read_text().splitlines()
    values = dict(line.rsplit(" ", 1) for line in lines)
    return [int(values[f'jobreaper_processes{{verdict="{each}"}}']) for each in ("rogue", "spared")]


@pytest.mark.parametrize("exempt", [by_entry, by_address, by_connection])
@pytest.mark.parametrize(("start", "end"), ENDS)
def test_from_the_jobs_end_until_the_exemptions(node, start, end, exempt):
    job = start(node)
    kept, lapse = exempt(node, job, start)
    spared, stray = {kept, node.start("worker", kept)}, job.leave()
    getattr(job, end)()
    assert listed(node) == [{stray} if end == "vanish" else set(), spared]
    would = sweep(node, dry_run=True)
    assert [each.partition(": ")[2] for each in would] == ["would reap 1 process!"] * stray.lives

    assert not any(line.endswith("!") for line in sweep(node))
    assert (listed(node), metrics(node), sweep(node)) == ([set(), spared], [0, 2], [])
    assert node.signalled() == {stray}

    lapse()
    assert listed(node) == [spared, set()]
    assert any(each.endswith("would reap 2 processes!") for each in sweep(node, dry_run=True))
    sweep(node)
    assert (listed(node), metrics(node)) == ([set(), set()], [0, 0])
    assert node.signalled() == {stray, *spared}


@pytest.mark.parametrize("exempt", [by_entry, by_address])
@pytest.mark.parametrize("end", ["end", "vanish"])
def test_what_an_exempt_process_held_is_removed_with_it(node, monkeypatch, end, exempt):
    node.set_policy(remove_ipc=True)
    job = sge_job(node)
    kept, lapse = exempt(node, job, sge_job)
    held, untied = (Shared("file", f"/dev/shm/{n}", 9, node.clock.wall, inode=n) for n in (5, 6))
    node.shared_memory += [held, untied]
    hold_file_5(monkeypatch, kept)
    getattr(job, end)()
    sweep(node)
    assert node.shared_memory == [held, untied]
    lapse()
    sweep(node)
    assert node.shared_memory == [untied]
    told = [(each["name"], each["removed"]) for each in job.events("shared")[-1]["objects"]]
    assert told == [(held.name, True)]


@pytest.mark.parametrize("other_runs", [False, True])
def test_lost_jobs_that_one_sweep_ends_keep_no_file_for_each_other(node, monkeypatch, other_runs):
    node.set_policy(remove_ipc=True)
    job, other = sge_job(node, "7"), sge_job(node, "8")
    node.shared_memory.append(held := Shared("file", "/dev/shm/5", 9, node.clock.wall, inode=5))
    hold_file_5(monkeypatch, job.leave())
    for each in [job] if other_runs else [job, other]:
        each.vanish()
    sweep(node)
    assert node.shared_memory == [held] * other_runs
