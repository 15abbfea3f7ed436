"""What a process that outlives its job keeps, and whose a dead mount is."""

import pytest

from jobreaper.config.policy import Spare
from jobreaper.kernel import fuse, fuse_mounts, proc
from jobreaper.kernel.sockets import Socket
from jobreaper.residue import mounts
from tests.simulated import commands
from tests.simulated.clock import HOUR, MINUTE
from tests.simulated.commands import rogues, sweep
from tests.simulated.jobs import end_together, sge_job
from tests.simulated.node import ANA
from tests.simulated.test_shared_servers import serve


def spare(node, program):
    node.set_policy(spare=(Spare("licences", HOUR, program=(program,)),))


def sshfs(job, *, helper_is_detached=True):
    job.node.sockets["socket:[a]"] = Socket("", peer="socket:[b]")
    ssh = job.run("ssh", detached=helper_is_detached, open_files=("socket:[b]",))
    server = job.leave("sshfs", open_files=("/dev/fuse", "socket:[a]"))
    return {server, ssh, job.run("proxy", ssh)}


@pytest.fixture
def table(monkeypatch):
    """The node's mounts. All are dead."""
    listed = []
    monkeypatch.setattr(proc, "fuse_mounts", lambda uid: list(listed))
    monkeypatch.setattr(fuse, "servers", lambda processes: {})
    monkeypatch.setattr(fuse_mounts, "become_its_owner", lambda mount, uid: None)
    monkeypatch.setattr(fuse_mounts, "is_dead", lambda mount: True)
    monkeypatch.setattr(fuse_mounts, "detach", listed.remove)
    return listed


def dead_mount(path="/home/ana/image", number=41):
    return proc.Mount(number, 22, f"0:{number + 10}", str(path), "fuse.squashfuse", "")


def fates(job):
    return [(m["tie"], m["fate"]) for event in job.events("mounts") for m in event["mounts"]]


@pytest.mark.parametrize("exits", [False, True])
def test_a_spared_process_keeps_its_own_jobs_fuse_servers_and_no_longer(node, exits):
    spare(node, "lmgrd")
    job, other = sge_job(node, "7"), sge_job(node, "8")
    daemon, serving, stray = job.leave("lmgrd"), sshfs(job), job.leave()
    others = other.leave("squashfuse", open_files=("/dev/fuse",))
    end_together(job, other)
    assert node.signalled() == {stray, others}
    reasons = {job.leftover(each)["reason"] for each in serving}
    assert reasons == {f"pid {daemon.pid} may use its mount"}
    assert (rogues(node), sweep(node)) == (set(), [])

    node.processes.exit(daemon) if exits else node.clock.advance(HOUR)
    sweep(node)
    assert all(each.first_got["TERM"] >= daemon.ended_at for each in serving)
    assert job.watch is None


def test_a_spared_sshfs_keeps_its_ssh(node):
    spare(node, "sshfs")
    job = sge_job(node)
    serving, stray = sshfs(job), job.leave()
    job.end()
    assert node.signalled() == {stray}
    assert commands.listed(node, verdicts=["spared"]) == serving


def test_a_fuse_server_whose_helper_the_scheduler_kills_gets_its_warning(node):
    spare(node, "lmgrd")
    job = sge_job(node)
    job.leave("lmgrd")
    serving = sshfs(job, helper_is_detached=False)
    job.terminate()
    assert node.signalled() == {job.script, *serving}


def test_a_handed_server_keeps_its_mount_and_scratch_until_her_last_job(node):
    node.set_policy(scratch=str(node.disk.path("/scratch")))
    first, second = sge_job(node, "7"), sge_job(node, "8")
    server, serving, stray = serve(first), sshfs(first), first.leave()
    first.end()
    node.clock.advance(2 * MINUTE)
    assert (rogues(node), sweep(node), node.signalled()) == (set(), [], {stray})
    assert node.disk.path("/scratch/sge-7").exists()
    second.end()
    assert all(each.first_got["TERM"] >= server.ended_at for each in serving)
    assert sweep(node) == ["removed 1 scratch folder"]


@pytest.mark.parametrize("spared_part", [0, 1])
def test_scratch_waits_for_what_any_part_of_its_job_has_spared(node, spared_part):
    node.set_policy(scratch=str(node.disk.path("/scratch")))
    spare(node, "lmgrd")
    job = sge_job(node)
    parts = sge_job(node, part_of=job), job
    parts[spared_part].leave("lmgrd")
    end_together(*parts)
    assert node.disk.path("/scratch/sge-7").exists()


@pytest.mark.parametrize("end", ["end", "vanish"])
@pytest.mark.parametrize("logs_out_first", [False, True])
def test_a_dead_mount_that_a_login_may_have_made_stays(node, table, logs_out_first, end):
    job = sge_job(node)
    login = node.start("bash", node.start("sshd", node.daemon("sshd")), uid=ANA.uid)
    table.append(dead_mount())
    if logs_out_first:
        node.processes.exit(login)
    getattr(job, end)()
    if not logs_out_first:
        node.processes.exit(login)
    sweep(node)
    assert (table, fates(job), job.watch) == ([dead_mount()], [("", mounts.DEAD)], None)


@pytest.mark.parametrize("end", ["end", "vanish"])
@pytest.mark.parametrize(
    ("point", "logins", "is_tied"),
    [
        ("/home/ana/image", "/home/ana/other/image", True),
        ("image", "/home/ana/other", True),
        ("image", "/home/ana/other/image", False),
    ],
)
def test_a_server_that_died_ties_the_one_mount_that_it_named(
    node, table, point, logins, is_tied, end
):
    job = sge_job(node)
    server = job.leave("squashfuse", arguments=("a.img", point))
    table += [own := dead_mount(), others := dead_mount(logins, 42)]
    sweep(node)  # which adds the job's processes to its record
    node.processes.exit(server)
    getattr(job, end)()
    sweep(node)
    assert table == ([others] if is_tied else [own, others])
    assert ((mounts.COMMAND, mounts.DETACHED) in fates(job)) == is_tied


def test_a_link_in_place_of_scratch_ties_no_mount_elsewhere(node, table):
    node.set_policy(scratch=str(node.disk.path("/scratch")))
    job, _ = sge_job(node, "7"), sge_job(node, "8")
    folder, home = node.disk.path("/scratch/sge-7"), node.disk.folder("/home/ana")
    folder.rmdir()
    folder.symlink_to(home)
    table.append(others := dead_mount(home / "image"))
    job.end()
    assert table == [others]
