"""A server that the owner's other jobs use is handed to them, and ends with the last. Case C1."""

import itertools
import json
from pathlib import Path

import pytest

from jobreaper.kernel import sockets
from jobreaper.kernel.sockets import Socket
from jobreaper.lifecycle import before_kill
from jobreaper.reaping import known_servers
from jobreaper.schedulers.slurm import steps_in_record
from jobreaper.state import handovers
from jobreaper.why import on_node as why
from tests.simulated import commands
from tests.simulated.commands import sweep
from tests.simulated.jobs import begin_ending, end_together, run_job, sge_job, slurm_job, torque_job
from tests.simulated.node import ANA, BEN
from tests.simulated.processes import IGNORES_TERM

DEFAULT = "/tmp/tmux-1001/default"
_inodes = itertools.count(1)
each_scheduler = pytest.mark.parametrize("start", [sge_job, slurm_job, torque_job])


@pytest.fixture(autouse=True)
def _installed(node):
    for scheduler in ("sge", "slurm", "torque"):
        commands.install(scheduler, batch="enforce", trial="observe")


def serve(job, address=DEFAULT, program="tmux: server", *, detached=True):
    server = job.run(program, detached=detached)
    server.open_files += (name := f"socket:[{next(_inodes)}]",)
    job.node.sockets[name] = Socket(address, is_listening=True)
    server.address = address
    return server


def connect(node, client, server, worker=None):
    near, far = (f"socket:[{next(_inodes)}]" for _ in range(2))
    node.sockets.update({near: Socket("", peer=far), far: Socket(server.address, peer=near)})
    client.open_files += (near,)
    (worker or server).open_files += (far,)
    return client


def window(node, server):
    node.clock.advance(1)
    shell = node.start("shell", server)
    shell.sid = shell.pgid = shell.pid
    node.clock.advance(1)
    return shell


def told(job):
    return [(each["action"], each["to"]) for each in job.events("server")]


def label(job):
    return job.described.label


@each_scheduler
def test_a_known_server_is_handed_on_and_ends_with_the_last_job(node, start):
    first, second = start(node, "7"), start(node, "8")
    server, stray = serve(first), first.leave()
    work = window(node, server)
    first.end()
    assert node.signalled() == {stray}
    assert first.leftover(server)["reason"] == f"handed to job {label(second)}"
    assert commands.listed(node, verdicts=["spared"]) == {server, work}
    assert (commands.rogues(node), sweep(node)) == (set(), [])

    third = start(node, "9")
    second.end()
    assert node.signalled() == {stray}
    third.end()
    assert not (server.lives or work.lives) and server.signals[0] == "TERM"
    assert told(second) == [("handed", [label(second)])]
    assert told(third) == [("handed", [label(third)]), ("ended", [label(third)])]
    assert told(first) == told(second) + told(third)
    assert set(first.fates().values()) == {"ended"}
    assert (first.watch, handovers.job_keys(ANA.uid)) == (None, [])


@each_scheduler
def test_a_private_server_stays_only_for_a_job_that_was_connected(node, start):
    first, second, third = start(node, "7"), start(node, "8"), start(node, "9")
    used, unused = serve(first, "tcp:6379", "redis"), serve(first, "/tmp/tmux-1001/mine")
    worker = node.start("worker", used)
    client = connect(node, second.run("client"), used, worker)
    own_client = connect(node, first.leave("client"), unused)
    first.end()
    assert node.signalled() == {unused, own_client}
    node.processes.exit(client, worker)
    assert (commands.rogues(node), sweep(node), used.signals) == (set(), [], [])
    second.end()
    assert (used.lives, told(third)) == (False, [])


def test_nothing_is_handed_to_another_persons_job(node):
    hers, his = sge_job(node, "7"), sge_job(node, "8", BEN)
    server = serve(hers)
    connect(node, his.run("client"), server)
    hers.end()
    assert (node.signalled(), told(his)) == ({server}, [])


def test_a_login_keeps_no_server(node):
    job, _ = sge_job(node, "7"), sge_job(node, "8")
    server = serve(job, "/tmp/mine")
    connect(node, node.add_bystander(ANA), server)
    job.end()
    assert node.signalled() == {server}


def test_a_job_in_a_queue_that_is_not_wired_takes_it_until_a_sweep_finds_it_gone(node):
    first, unwired = sge_job(node, "7"), sge_job(node, "8", queue="other", hooked=False)
    server = serve(first, "/tmp/mine")
    connect(node, client := unwired.run("client"), server)
    first.end()
    assert (sweep(node), server.signals) == ([], [])
    node.processes.exit(client)
    unwired.vanish()
    sweep(node)
    assert not server.lives and commands.records(node, "8") == []


def test_a_known_server_is_found_behind_a_crowd_of_its_name(node):
    first, _ = sge_job(node, "7"), sge_job(node, "8", queue="other", hooked=False)
    crowd = {first.leave("ssh") for _ in range(101)}
    serve(first, "/home/ana/.ssh/cm", "ssh")
    first.end()
    assert node.signalled() == crowd


@pytest.mark.parametrize("is_handed", [False, True])
def test_a_job_that_cannot_be_looked_at_just_now_keeps_its_server(node, is_handed):
    first, unwired = slurm_job(node, "7"), slurm_job(node, "8", queue="other", hooked=False)
    server, stray = serve(first, "/tmp/mine"), first.leave()
    work = window(node, server)
    connect(node, client := unwired.run("client"), server)
    unwired.supervisors[0].is_unreadable = not is_handed
    first.end()
    unwired.supervisors[0].is_unreadable = True
    sweep(node)
    assert node.signalled() == {stray}
    node.processes.exit(client)
    unwired.vanish()
    node.servers.tell_slurm("8", ANA, "COMPLETED", unwired.started, "other", "node1")
    sweep(node)
    assert not (server.lives or work.lives)


def test_a_job_that_was_handed_a_server_still_has_it_after_a_doubt(node):
    first, unwired = slurm_job(node, "7"), slurm_job(node, "8", queue="other", hooked=False)
    server, stray = serve(first, "/tmp/mine"), first.leave()
    connect(node, client := unwired.run("client"), server)
    first.end()
    node.processes.exit(client)  # it is between two connections
    for number, is_unreadable in (("9", True), ("10", False)):
        unwired.supervisors[0].is_unreadable = is_unreadable
        slurm_job(node, number).end()  # each end of hers looks at the server again
    assert node.signalled() == {stray}


def test_what_a_stray_starts_in_its_grace_is_not_handed_on_after_a_doubt(node):
    first, unwired = slurm_job(node, "7"), slurm_job(node, "8", queue="other", hooked=False)
    server, started = serve(first, "/tmp/mine"), []
    connect(node, unwired.run("client"), server)
    stray = first.leave(
        open_files=("socket:[x]",),
        saves_for=IGNORES_TERM,
        on_term=lambda: started.append(node.start("worker", stray)),
    )
    unwired.supervisors[0].is_unreadable = True
    first.end()
    assert node.signalled() == set()
    unwired.supervisors[0].is_unreadable = False
    sweep(node)
    assert node.signalled() == {stray, *started} and not started[0].lives


def test_a_servers_orphan_stays_though_a_stray_has_adopted_it(node):
    first, _ = slurm_job(node, "7"), slurm_job(node, "8")
    subreaper = first.leave("tini", adopts_orphans=True, saves_for=IGNORES_TERM)
    server = serve(first)
    server.ppid = subreaper.pid
    shell = window(node, server)

    def start_in_background():
        between = node.start("between", shell)
        node.start("work", between)
        node.processes.exit(between)

    subreaper.on_term = start_in_background
    first.end()
    assert node.signalled() == {subreaper}


def test_what_a_handed_server_itself_needs_stays(node):
    first, _ = sge_job(node, "7"), sge_job(node, "8")
    agent = serve(first, "/tmp/ssh-x/agent.1", "ssh-agent")
    master = connect(node, serve(first, "/home/ana/.ssh/cm", "ssh"), agent)
    master.open_files += ("/dev/null", "pipe:[1]", "pipe:[2]")
    first.leave("proxy", open_files=("pipe:[1]", "pipe:[2]"))
    stray = first.leave(open_files=("pipe:[3]", "pipe:[2]"))
    first.end()
    assert node.signalled() == {stray}


def test_a_window_from_before_the_other_job_ends_with_its_own(node):
    first = sge_job(node, "7")
    server = serve(first)
    own, reused = window(node, server), window(node, server)
    sge_job(node, "8")
    node.start("work", reused)
    variables = {"TMUX": f"{DEFAULT},{server.pid},1"}
    node.start("daemon", reused, detached=True, environment=variables)
    first.end()
    assert node.signalled() == {own}


def test_the_last_window_stays_as_the_server_would_exit(node):
    first = sge_job(node, "7")
    window(node, serve(first))
    sge_job(node, "8")
    first.end()
    assert node.signalled() == set()


def test_an_orphan_that_it_starts_later_is_handed_on_too(node):
    first, second = sge_job(node, "7"), sge_job(node, "8")
    shell = window(node, serve(first))
    first.end()
    orphan = node.start("daemon", shell, detached=True)
    assert (sweep(node), orphan.signals) == ([], [])
    second.end()
    assert not orphan.lives


@each_scheduler
@pytest.mark.parametrize("queue", ["batch", "slow"])
def test_a_sweep_ends_it_with_a_job_whose_hook_never_came(node, start, queue):
    first = start(node, "7")
    if queue == "slow":
        node.set_policy(stages=tuple(each._replace(wait=7) for each in node.policy.stages))
    second, server = start(node, "8"), serve(first)
    first.end()
    second.vanish()
    assert commands.rogues(node) == {server}
    sweep(node)
    assert not server.lives and told(second)[-1][0] == "ended"


def test_two_jobs_that_end_at_once_leave_nothing(node):
    first, second = sge_job(node, "7"), sge_job(node, "8")
    server, stray = serve(first), first.leave()
    stray.on_term = second.end  # all of the second's hook falls within the first's grace
    first.end()
    assert not server.lives


def test_jobs_that_one_hook_ends_hand_each_other_nothing(node):
    jobs = sge_job(node, "7"), sge_job(node, "8")
    server = serve(jobs[0])
    end_together(*jobs)
    assert ("handed", ["8"]) not in told(jobs[0]) and not server.lives


def test_a_job_keeps_it_during_its_own_grace(node):
    first, second = sge_job(node, "7"), sge_job(node, "8")
    server = serve(first)
    begin_ending(second)
    first.end()
    assert server.signals == []
    second.end()
    assert not server.lives


def test_it_is_no_rogue_during_its_grace(node):
    first, second = sge_job(node, "7"), sge_job(node, "8")
    server, seen = serve(first), []
    server.on_term = lambda: seen.append(commands.ps_row(node, server)["verdict"])
    server.saves_for = 3.0
    first.end()
    second.end()
    assert seen == ["live"] and not server.lives


def test_observe_mode_shows_the_same_and_sends_nothing(node):
    first = sge_job(node, "7", queue="trial")
    server = serve(first)
    own = window(node, server)
    second = sge_job(node, "8")
    work = window(node, server)
    first.end()
    assert (first.fates()[server.name], commands.rogues(node)) == ("spared", {own})
    second.end()
    assert (first.fates()[server.name], commands.rogues(node)) == ("observed", {server, own, work})
    assert node.signalled() == set()


def test_a_deleted_job_ends_even_if_it_is_the_server(node):
    first, second = sge_job(node, "7"), sge_job(node, "8")
    detached, in_its_group = serve(first), serve(first, "tcp:80", "web", detached=False)
    connect(node, second.run("client"), in_its_group)
    first.terminate()
    assert node.signalled() == {first.script, in_its_group} and detached.lives
    assert told(second) == [("lost", ["8"]), ("handed", ["8"])]


def test_what_the_scheduler_kills_is_warned_and_why_tells_the_other_job(node):
    first, second = sge_job(node, "7"), sge_job(node, "8")
    server = serve(first)
    before_kill.warn(
        first.watch,
        node.policy,
        lambda each: each.pid == server.pid,
        by="hook",
        time_left=lambda: None,
    )
    assert server.signals[0] == "TERM"
    second.end(exit_status=1)
    answer = why.run({"job": "8"}, node.policy, print)
    assert any(f"job 7's tmux: server (pid {server.pid}) cannot" in e for e in answer["evidence"])


def test_a_report_of_a_loss_reaches_only_her_own_jobs_that_ran_beside_it(node):
    earlier = slurm_job(node, "6")
    earlier.end()
    node.clock.advance(5)
    job, hers, his = slurm_job(node, "7"), slurm_job(node, "8"), slurm_job(node, "9", BEN)
    event = {"event": "server", "time": 1.0, "uptime": 1.0, "pid": 5, "start": 5, "name": "tmux"}
    event.update(of="1", to=["6", "8", "9", "../8", "²"], connected=False)
    events = [{**event, "action": action} for action in ("lost", "handed")]
    report = f"done 5 {json.dumps({'step': 'batch', 'events': events})}"
    steps_in_record.add(job.watch, node.policy, report.encode(), "")
    (found,) = hers.events("server")
    assert (found["action"], found["of"], found["owners_word"]) == ("lost", "7", True)
    assert told(his) == told(earlier) == []


@each_scheduler
@pytest.mark.parametrize("address", [DEFAULT, "/tmp/mine"])
def test_reap_leaves_it_unless_given_its_pid(node, start, address):
    first, second = start(node, "7"), start(node, "8")
    server = serve(first, address)
    client = connect(node, second.run("client"), server)
    first.end()
    node.processes.exit(client)
    commands.reap(first)
    assert (server.signals, commands.rogues(node)) == ([], set())
    commands.reap(first, pids=[server])
    assert not server.lives


def test_the_metrics_count_it_as_spared(node):
    path = node.disk.folder("/var/lib/metrics") / "jobreaper.prom"
    node.set_policy(metrics_file=str(path))
    first, _ = sge_job(node, "7"), sge_job(node, "8")
    serve(first)
    first.end()
    sweep(node)
    lines = path.read_text().splitlines()
    assert 'jobreaper_processes{verdict="spared"} 1' in lines
    assert 'jobreaper_processes{verdict="rogue"} 0' in lines


def test_a_run_without_root_hands_on_nothing_as_nobody_would_end_it(node):
    sge_job(node, "8")
    node.caller.uid = ANA.uid
    node.set_policy(spool=str(node.disk.folder("/home/ana/spool")))
    job = run_job(node)
    server = serve(job)
    job.end()
    assert not server.lives


def no_sockets():
    raise OSError("no unix_diag")


def test_sockets_that_cannot_be_read_spare_their_holders_for_an_unwired_job(node, monkeypatch):
    monkeypatch.setattr(sockets, "table", no_sockets)
    first, unwired = slurm_job(node, "7"), slurm_job(node, "8", queue="other", hooked=False)
    server, stray = serve(first), first.leave()
    connect(node, client := unwired.run("client"), server)
    first.end()
    assert node.signalled() == {stray}
    node.processes.exit(client)
    unwired.vanish()
    node.servers.tell_slurm("8", ANA, "COMPLETED", unwired.started, "other", "node1")
    sweep(node)
    assert not server.lives


def test_sockets_that_cannot_be_read_spare_their_holders_until_her_last_job(node, monkeypatch):
    monkeypatch.setattr(sockets, "table", no_sockets)
    first, second = sge_job(node, "7"), sge_job(node, "8")
    server, stray = serve(first, "/tmp/mine"), first.leave()
    first.end()
    assert node.signalled() == {stray}
    second.end()
    assert not server.lives


def test_a_damaged_note_loses_no_known_server(node):
    first, second = sge_job(node, "7"), sge_job(node, "8")
    server = serve(first)
    first.end()
    (note,) = Path(handovers._FOLDER).iterdir()
    note.write_text("{")
    assert (sweep(node), server.signals) == ([], [])
    second.end()
    assert not server.lives


@pytest.mark.parametrize(
    ("name", "command", "place", "is_known"),
    [
        ("tmux: server", "", "/tmp/tmux-5/default", True),
        ("tmux: server", "", "/tmp/7.1.batch/tmux-5/default", False),
        ("tmux: client", "", "", False),
        ("screen", "", "/run/screen/S-ana/7.work", True),
        ("screen", "", "/scratch/7/7.work", False),
        ("ssh", "", "/tmp/ssh-ana@node2:22.AbCd", True),
        ("ssh", "", "/tmp/control.AbCd", False),
        ("catatonit", "catatonit -P", "", True),
        ("catatonit", "/catatonit -P", "", False),
        ("podman pause", "", "", True),
        ("pasta.avx2", "pasta --pid /run/user/5/containers/networks/rootless-netns/pid", "", True),
        ("pasta.avx2", "pasta --netns /run/user/5/netns/netns-0a1b", "", False),
        ("java", "", "/home/ana/.gradle/daemon/8.5/daemon-7.out.log", True),
        ("java", "", "/scratch/7/gradle/daemon/8.5/daemon-7.out.log", False),
    ],
)
def test_default_addresses(name, command, place, is_known):
    assert known_servers.is_known(name, command, [place], [place]) == is_known
