"""Containers end with their job, before what serves them; and `ps` names them."""

from argparse import Namespace

import pytest

from jobreaper.cli import ps
from jobreaper.config.policy import Spare
from tests.simulated import commands
from tests.simulated.commands import ps_row, rogues
from tests.simulated.jobs import sge_job, slurm_job, slurm_job_elsewhere
from tests.simulated.kernel import subordinate_uids
from tests.simulated.logins import Login
from tests.simulated.node import ANA, BEN, ROOT
from tests.simulated.processes import IGNORES_TERM

ID = "0a1b" * 16
MANAGER = f"/user.slice/user-{ANA.uid}.slice/user@{ANA.uid}.service/user.slice"
WARNED = ["TERM", "CONT"]


def about(seconds):
    return pytest.approx(seconds, abs=0.15)


class Podman:
    """`podman run -d --user 5`. As the real conmon does, this one cleans up and then exits."""

    def __init__(self, node, parent, *, has_manager=True, cleans_for=1, **traits):
        scope = {"cgroup": f"{MANAGER}/libpod-conmon-{ID}.scope"} if has_manager else {}
        arguments = ("-c", ID, "-b", "x" * 500, "-n", "db")
        self.conmon = node.start("conmon", parent, detached=True, arguments=arguments, **scope)
        scope = {"cgroup": f"{MANAGER}/libpod-{ID}.scope/container"} if has_manager else {}
        traits = {"uid": subordinate_uids(ANA.uid)[4], "groups": (), **scope, **traits}
        self.main = node.start("postgres", self.conmon, environment={}, **traits)
        self.main.pgid = self.main.sid = self.main.pid
        self.cleanup = None

        def watch():
            if self.main.lives:
                node.clock.after(0.01, watch)
            elif self.conmon.lives:
                self.cleanup = node.processes.fork(self.conmon, "podman")
                node.clock.after(cleans_for, lambda: node.processes.exit(self.cleanup, self.conmon))

        watch()


@pytest.mark.parametrize("has_manager", [True, False])
@pytest.mark.parametrize("saves_for", [2, IGNORES_TERM])
def test_a_container_ends_and_its_monitor_cleans_up_undisturbed(node, has_manager, saves_for):
    job = sge_job(node)
    pause, network = job.leave("podman pause"), job.leave("pasta.avx2")
    own = Podman(node, job.script, has_manager=has_manager, saves_for=saves_for)
    bens = Podman(node, node.add_bystander(BEN), has_manager=has_manager)
    job.end()
    assert own.main.signals[:2] == WARNED and not own.conmon.lives
    assert node.signalled() == {own.main, pause, network}
    assert min(pause.first_got["TERM"], network.first_got["TERM"]) >= own.main.ended_at
    assert set(job.fates().values()) == {"ended"}
    assert job.leftover(own.main)["command"] == "postgres"
    assert bens.main.lives


@pytest.mark.parametrize("has_later_job", [False, True])
def test_shared_helpers_stay_for_her_logins_container_until_a_sweep_after_it(node, has_later_job):
    commands.install("sge", batch="enforce")
    job = sge_job(node)
    later = [sge_job(node, "8")] if has_later_job else []
    bridge = job.leave("pasta.avx2", arguments=("--pid", "/run/user/5/rootless-netns/pid"))
    shared = {bridge, job.leave("aardvark-dns"), job.leave("podman pause")}
    private, own = job.leave("pasta.avx2"), Podman(node, job.script)
    logins = Podman(node, Login(node, source="login").shell)
    for each in (job, *later):
        each.end()
    commands.sweep(node)
    assert shared.isdisjoint(node.signalled()) and not rogues(node)
    reasons = {job.leftover(each)["reason"] for each in shared}
    assert reasons == {"a container of hers outside the job may need it"}
    assert (logins.main.signals, logins.conmon.signals) == ([], [])
    assert not (own.main.lives or private.lives)
    node.processes.exit(logins.main, logins.conmon)
    commands.sweep(node)
    assert not any(each.lives for each in shared)
    assert set(job.fates().values()) == {"ended"}


def test_a_monitor_that_does_not_exit_is_warned_and_killed_within_the_grace(node):
    job = sge_job(node)
    own = Podman(node, job.script, cleans_for=600)
    own.conmon.saves_for = IGNORES_TERM
    job.end()
    got = own.conmon.first_got
    assert (got["TERM"] - own.main.ended_at, got["KILL"] - got["TERM"]) == (
        about(3.75),
        about(1.25),
    )
    assert own.cleanup.signals == WARNED


def test_a_cleanup_that_has_begun_before_the_jobs_end_is_left_to_finish(node):
    job = sge_job(node)
    own = Podman(node, job.script)
    node.processes.exit(own.main)
    node.clock.advance(0.1)
    job.end()
    assert (own.cleanup.lives, node.signalled()) == (False, set())


def test_the_pause_process_stays_for_her_other_job_and_so_does_that_jobs_container(node):
    first, second = slurm_job(node), slurm_job(node, "8")
    pause = first.leave("podman pause")
    own, others = Podman(node, first.script), Podman(node, second.script)
    first.end()
    assert node.signalled() == {own.main}
    second.end()
    assert node.signalled() == {own.main, others.main, pause}


@pytest.mark.parametrize(("hooked", "command"), [(True, "sweep"), (True, "reap"), (False, "reap")])
def test_ps_calls_rogue_the_container_that_a_command_then_ends(node, hooked, command):
    commands.install("slurm")
    job = slurm_job(node, hooked=hooked)
    own = Podman(node, job.script)
    node.bystanders.append(job.run("bens", own.main, uid=subordinate_uids(BEN.uid)[4]))
    job.vanish()
    assert rogues(node) == rogues(node, brief=True) == {own.conmon, own.main}
    commands.sweep(node) if command == "sweep" else commands.reap(job)
    assert (node.signalled(), own.conmon.lives) == ({own.main}, False)


@pytest.mark.parametrize("uid", [subordinate_uids(ANA.uid)[4], BEN.uid])
@pytest.mark.parametrize("is_elder", [True, False])
def test_another_uid_with_an_untracked_jobs_variables_hides_no_rogue(node, uid, is_elder):
    """As after `podman run --env-host --user 5`."""
    job = slurm_job(node, hooked=False)
    uids = [uid, ANA.uid] if is_elder else [ANA.uid, uid]
    left = {each: node.start("left", uid=each, environment=job.environment) for each in uids}
    job.vanish()
    assert left[ANA.uid] in rogues(node)


def test_a_container_of_the_jobs_ssh_login_ends_too(node):
    commands.install("slurm")
    job = slurm_job_elsewhere(node, nodes=("node2", "node1"))
    own = Podman(node, Login(node, job).shell)
    logins = Podman(node, Login(node, source="login").shell)
    commands.hear_of_end(job)
    assert (own.main.signals, own.conmon.lives, logins.main.signals) == (WARNED, False, [])


def test_a_spared_process_keeps_its_whole_container_until_its_time_is_up(node):
    node.set_policy(spare=(Spare("licences", 3600, program=("lmgrd",)),))
    job = sge_job(node)
    network = job.leave("slirp4netns")
    kept, other = Podman(node, job.script), Podman(node, job.script)
    job.run("lmgrd", kept.main)
    job.end()
    commands.sweep(node)
    assert node.signalled() == {other.main}
    assert {ps_row(node, p)["verdict"] for p in (kept.conmon, kept.main, network)} == {"spared"}
    node.clock.advance(3600)
    commands.sweep(node)
    assert not (kept.main.lives or kept.conmon.lives or network.lives)


def test_ranks_below_apptainers_starter_save_before_their_launcher_is_told(node):
    job = sge_job(node)
    launcher = job.leave("orted")
    starter = job.run("starter", launcher)
    rank = job.run("solver", starter, saves_for=3)
    job.end()
    assert min(launcher.first_got["TERM"], starter.first_got["TERM"]) >= rank.ended_at


@pytest.mark.parametrize("has_manager", [True, False])
def test_ps_names_podmans_container_with_or_without_a_cgroup(node, has_manager):
    job = sge_job(node)
    own = Podman(node, job.script, has_manager=has_manager)
    for process in (own.conmon, own.main, job.run("worker", own.main)):
        for brief in (False, True):
            found = ps_row(node, process, brief=brief)["container"]
            assert found == {"engine": "podman", "id": ID, "name": "db"}
    assert ps_row(node, job.script)["container"] is None


@pytest.mark.parametrize(
    ("cgroup", "engine"),
    [
        (f"/docker/{ID}", "docker"),
        (f"/system.slice/docker-{ID}.scope", "docker"),
        (f"{MANAGER}/docker-{ID}.scope/init.scope", "docker"),
        (f"/libpod_parent/libpod-{ID}", "podman"),
        (f"/docker/{'f' * 64}/machine.slice/libpod-{ID}.scope/container", "podman"),
        ("/system.slice/docker.service", None),
        (f"/docker/{ID}0", None),
    ],
)
def test_ps_names_a_container_by_its_cgroup(node, cgroup, engine):
    process = node.start("nginx", uid=ROOT.uid, cgroup=cgroup)
    assert ps_row(node, process)["container"] == (
        engine and {"engine": engine, "id": ID, "name": None}
    )


def test_what_docker_runs_for_her_during_the_job_is_not_the_jobs(node):
    job = sge_job(node)
    shim = node.start("containerd-shim")
    node.bystanders.append(node.start("train", shim, uid=ANA.uid, cgroup=f"/docker/{ID}"))
    job.end()
    assert (ps_row(node, node.bystanders[-1])["job"], node.signalled()) == (None, set())


def test_the_table_has_a_column_for_containers_only_if_there_is_one(node):
    def table():
        options = Namespace(tree=False, nodes=None, evidence=False)
        return "\n".join(ps._table(commands.ps(node)["processes"], options))

    assert "CONTAINER" not in table()
    node.start("nginx", cgroup=f"/docker/{ID}")
    node.start("conmon", uid=ANA.uid, arguments=("-c", "f" * 64, "-n", "db\x1b[2J"))
    assert " docker:0a1b0a1b0a1b " in table() and " podman:db\\x1b[2J " in table()
