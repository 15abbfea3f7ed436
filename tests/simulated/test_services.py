"""What a service started for a user: in `ps`, and under a rule with `user_gone`."""

import pytest

from jobreaper.config.policy import Rule, Spare
from jobreaper.ps import listing
from jobreaper.report import job_report
from tests.simulated import commands, procfs
from tests.simulated.clock import HOUR
from tests.simulated.commands import ps_row, sweep
from tests.simulated.jobs import slurm_job, slurm_job_elsewhere
from tests.simulated.logins import Login
from tests.simulated.node import ANA, BEN, ROOT, SLURM, User

CARA = User("cara", 70001)
GONE = "who has no job and no login on this node"


def timed_task(node, daemon="cron", user=ANA, cgroup="/", **traits):
    """As cron and atd start one: below a fork of theirs, which has opened an audit session."""
    fork = node.start(daemon, node.daemon(daemon), cgroup=cgroup)
    fork.audit_session = (fork.pid, user.uid)
    return node.start("task", fork, uid=user.uid, **traits)


def user_unit(node, name="sync.service", user=ANA):
    top = f"/user.slice/user-{user.uid}.slice/user@{user.uid}.service"
    manager = node.start("systemd", uid=user.uid, cgroup=f"{top}/init.scope")
    manager.audit_session = (manager.pid, user.uid)
    node.start("(sd-pam)", manager)
    return node.start("worker", manager, cgroup=f"{top}/app.slice/{name}")


def shown(node, process):
    whole, brief = (ps_row(node, process, brief=each) for each in (False, True))
    assert (whole["verdict"], whole["service"]) == (brief["verdict"], brief["service"])
    return whole["verdict"], whole["service"]


@pytest.mark.parametrize("daemon", ["cron", "crond", "atd"])
def test_a_timed_task_is_named_for_its_daemon_and_so_is_its_orphan(node, daemon):
    """Case C6."""
    task = timed_task(node, daemon)
    orphan = node.start("orphan", task, detached=True)
    assert shown(node, task) == shown(node, orphan) == ("service", daemon)
    assert commands.listed(node, verdicts=["service"]) == {task, orphan}
    assert commands.listed(node, verdicts=["login"]) == set()


def test_under_systemd_the_unit_is_named_though_the_task_has_gone(node):
    task = timed_task(node, cgroup="/system.slice/cron.service")
    orphan = node.start("orphan", task, detached=True)
    node.processes.exit(task, node.processes.living[task.ppid])
    assert shown(node, orphan) == ("service", "cron.service")


def test_a_user_unit_and_its_manager_are_named(node):
    worker = user_unit(node, "ssh-tunnel.service")
    assert shown(node, worker) == ("service", "ssh-tunnel.service")
    assert shown(node, node.processes.living[worker.ppid]) == ("service", "user@1001.service")


@pytest.mark.parametrize(
    "cgroup",
    [
        "/system.slice/ssh.service",
        "/system.slice/system-getty.slice/getty@tty1.service",
        "/user.slice/user-1001.slice/session-4.scope",
        "/user.slice/user-1001.slice/user@1001.service/tmux-spawn-1.scope",
    ],
)
def test_what_a_login_left_is_no_service(node, cgroup):
    user_unit(node)
    assert shown(node, Login(node, source="login").leave(cgroup=cgroup)) == ("login", None)


def test_a_login_by_an_sshd_that_cron_restarted_is_a_login(node):
    node.start("sshd", timed_task(node, user=ROOT, cgroup="/system.slice/cron.service"))
    assert shown(node, Login(node, source="login").shell) == ("login", None)


def test_roots_timed_task_is_the_systems(node):
    assert shown(node, timed_task(node, user=ROOT)) == ("system", None)


def test_an_at_task_with_a_finished_jobs_variables_is_a_service_and_no_rogue(node):
    job = slurm_job(node)
    task = timed_task(node, "atd", environment=job.environment)
    job.end()
    assert shown(node, task) == ("service", "atd")
    assert commands.rogues(node) == node.signalled() == set()


def test_the_metrics_count_services(node):
    metrics = node.disk.folder("/var/lib/metrics") / "jobreaper.prom"
    node.set_policy(metrics_file=str(metrics))
    timed_task(node)
    sweep(node)
    assert 'jobreaper_processes{verdict="service"} 1' in metrics.read_text().splitlines()


def test_an_earlier_release_is_told_a_verdict_that_it_knows(node, monkeypatch):
    monkeypatch.setattr("jobreaper.config.load", lambda: node.policy)
    task = timed_task(node)
    rows = listing.answer({"verdicts": ["login"]})["processes"]
    assert [(row["pid"], row["verdict"]) for row in rows] == [(task.pid, "login")]


def test_a_rule_for_a_program_still_matches_it_under_any_service(node):
    node.set_policy(rules=(Rule("r", command="task|worker", max_count=0, action="reap"),))
    of_unit = node.start("worker", uid=ANA.uid, cgroup="/system.slice/hers.service")
    matches = {timed_task(node), user_unit(node), of_unit}
    Login(node, source="login")
    sweep(node)
    assert node.signalled() == matches


# The rule.


@pytest.fixture
def task(node):
    """Ana's cron task, on a wired node with the rule. Ben is logged in, and has one too."""
    node.processes.exit(*node.bystanders)
    node.bystanders[:] = [
        timed_task(node, user=BEN),
        node.start("shell", node.start("login"), uid=BEN.uid),
    ]
    commands.install("slurm", batch="enforce", trial="observe")
    node.start("slurmd", cgroup="/system.slice/slurmd.service")
    set_rule(node)
    return timed_task(node)


def set_rule(node, **keys):
    node.set_policy(rules=(Rule("gone", **{"user_gone": True, "action": "reap", **keys}),))


def listed_by_slurm(node, job_id="9", user=ANA, state="RUNNING", nodes="node1"):
    """Nothing of the job shows on the node."""
    node.servers.tell_slurm(job_id, user, state, node.clock.wall, "unwired", nodes)


def test_all_that_she_still_runs_is_ended_and_recorded_with_the_reason(node, task):
    hers = {task, timed_task(node, "atd"), user_unit(node), Login(node, source="login").leave()}
    hers.add(node.start("untied", uid=ANA.uid, cgroup="/system.slice/slurmd.service"))
    listed_by_slurm(node, "8", BEN)
    listed_by_slurm(node, "9", nodes="node[2-3]")
    listed_by_slurm(node, "10", state="PENDING", nodes="")
    assert ps_row(node, task)["rule"] == "gone"
    assert sweep(node, dry_run=True) == [f"rule-gone: would reap 5 processes of ana, {GONE}!"]
    assert node.signalled() == set()
    assert sweep(node) == ["rule-gone: 5 reaped of ana"]
    assert node.signalled() == hers
    (record,) = commands.records(node, "rule-gone")
    assert {tuple(each["evidence"]) for each in record.leftovers()} == {("rule",)}
    assert "rule gone: its user had no job and no login" in job_report._tracking(record)


def test_what_the_system_or_the_admin_runs_stays(node, task):
    user_unit(node, "dbus.service")
    node.start("licences", uid=ANA.uid, cgroup="/system.slice/sshfs-licences.service")
    node.start("worker", node.start("in-container", node.daemon("containerd-shim"), uid=ANA.uid))
    node.start("crond", node.daemon("crond"), uid=ANA.uid)
    node.start("nameless", uid=54321)
    timed_task(node, user=SLURM)
    timed_task(node, user=ROOT)
    sweep(node)
    assert node.signalled() == {task}


@pytest.mark.parametrize("unit", ["slurm-exporter", "ocsinventory-agent", "pbs_metrics"])
def test_so_does_a_unit_that_is_only_named_like_a_schedulers(node, task, unit):
    agent = node.start("agent", uid=ANA.uid, cgroup=f"/system.slice/{unit}.service")
    assert shown(node, agent) == ("service", f"{unit}.service")
    sweep(node)
    assert node.signalled() == {task}


def test_so_does_a_unit_on_a_node_with_only_cgroup_v1(node, task, monkeypatch):
    monkeypatch.setitem(procfs._FILES, "cgroup", lambda _, each: f"1:name=systemd:{each.cgroup}")
    node.start("licences", uid=ANA.uid, cgroup="/system.slice/licences.service")
    untied = node.start("untied", uid=ANA.uid, cgroup="/system.slice/slurmd.service")
    sweep(node)
    assert node.signalled() == {task, untied}


def test_so_does_a_task_of_a_cron_that_runs_in_dockers_container(node, task):
    cron = node.start("cron", node.daemon("containerd-shim"))
    node.start("backup", node.start("cron", cron), uid=ANA.uid)
    sweep(node)
    assert node.signalled() == {task}


def extern_step(node):
    listed_by_slurm(node, "9")
    node.start("sleep", node.start("slurmstepd", title="slurmstepd: [9.extern]"))


PRESENT = {
    "a job with only root's processes here": extern_step,
    "a job": lambda node: slurm_job(node),
    "a job in an unwired queue": lambda node: slurm_job(node, queue="other", hooked=False),
    "a job with no process here yet": listed_by_slurm,
    "a job that is configuring": lambda node: listed_by_slurm(node, state="CONFIGURING"),
    "a suspended job": lambda node: listed_by_slurm(node, state="SUSPENDED"),
    "a job that has this node too": lambda node: listed_by_slurm(node, nodes="node[1-2]"),
    "what a job elsewhere left by ssh": lambda node: Login(node, slurm_job_elsewhere(node)).leave(),
    "a process that may be a job's": lambda node: node.start("x", uid=ANA.uid, is_unreadable=True),
    "a login": lambda node: Login(node, source="login"),
    "a login with no audit session": lambda node: Login(node, noted=False, audited=False),
    "a shell by su": lambda node: node.start("shell", node.start("su"), uid=ANA.uid),
    "a login that sshd is checking": lambda node: node.start("sshd", title="sshd: ana [priv]"),
    "a login that PAM is opening": lambda node: node.start("login", audit_session=(5, ANA.uid)),
}


@pytest.mark.parametrize("sign", PRESENT)
def test_nothing_of_hers_is_ended_while_she_has(node, task, sign):
    node.directory_users.append(CARA)
    caras = timed_task(node, user=CARA)
    PRESENT[sign](node)
    assert ps_row(node, task)["rule"] is None
    sweep(node)
    assert node.signalled() == {caras}


@pytest.mark.parametrize("sign", ["a job", "a login", "a login that sshd is checking"])
def test_nor_if_it_comes_while_the_scheduler_is_asked(node, task, sign):
    def arrive():
        if node.servers.questions[-1] == "sinfo":
            node.servers.meanwhile = lambda: None
            PRESENT[sign](node)

    node.servers.meanwhile = arrive
    assert sweep(node) == [] and node.signalled() == set()


def test_another_user_cannot_pass_her_starting_job_off_as_his(node, task):
    listed_by_slurm(node, "9")
    forged = {"SLURM_JOB_ID": "9", "JOBREAPER_SLURM_JOB": "9", "SLURMD_NODENAME": "node1"}
    node.start("forger", uid=BEN.uid, environment=forged)
    assert sweep(node) == [] and node.signalled() == set()


@pytest.mark.parametrize(
    ("trouble", "said"),
    [
        (lambda node: setattr(node.servers, "are_down", True), "squeue got no answer"),
        (lambda node: listed_by_slurm(node, user=BEN, nodes=""), "did not say whose job 9 is"),
    ],
)
def test_unknown_is_not_empty(node, task, trouble, said):
    trouble(node)
    (line,) = sweep(node)
    assert said in line and line.endswith("!") and node.signalled() == set()
    assert said in commands.ps(node)["doubts"][0]


def no_slurmd(node):
    node.processes.exit(node.daemon("slurmd"))


def htcondor_host(node, *daemons):
    commands.uninstall("slurm")
    no_slurmd(node)
    for name in ("condor_master", *daemons):
        node.daemon(name)


NO_COMPUTE_NODES = {
    "a wired host whose slurmd does not run": no_slurmd,
    "a login node with a slurmd": lambda node: node.servers.nodes.remove("node1"),
    "an HTCondor submit host": lambda node: htcondor_host(node, "condor_schedd"),
    "one that runs jobs too": lambda node: htcondor_host(node, "condor_schedd", "condor_startd"),
    "an HTCondor central manager": lambda node: htcondor_host(node, "condor_collecto"),
}


@pytest.mark.parametrize("host", NO_COMPUTE_NODES)
def test_a_host_that_only_shares_the_policy_is_left_alone_with_no_alarm(node, task, host):
    NO_COMPUTE_NODES[host](node)
    assert (sweep(node), node.signalled(), commands.ps(node)["doubts"]) == ([], set(), [])
    (line,) = sweep(node, dry_run=True)
    assert "no compute node" in line and not line.endswith("!")


def test_it_holds_on_an_htcondor_execute_node(node, task):
    htcondor_host(node, "condor_startd")
    sweep(node)
    assert node.signalled() == {task}


@pytest.mark.parametrize("names", [["gpu7"], ["gpu6", "gpu7"]])
def test_slurm_may_know_the_host_by_other_names(node, task, names):
    node.servers.nodes = [*names, "node2"]
    node.servers.hosts = dict.fromkeys(names, "node1.example.org")
    listed_by_slurm(node, nodes="gpu7")
    assert sweep(node) == [] and node.signalled() == set()
    listed_by_slurm(node, nodes="node2")
    sweep(node)
    assert node.signalled() == {task}


def test_a_scheduler_that_is_not_wired_is_asked_too(node, task):
    node.daemon("pbs_mom")
    node.servers.meanwhile = lambda: setattr(
        node.servers, "are_down", node.servers.questions[-1] == "pbsnodes"
    )
    assert "pbsnodes got no answer" in sweep(node)[0] and node.signalled() == set()


def test_no_scheduler_is_asked_while_nothing_is_left(node, task):
    node.processes.exit(task)
    assert sweep(node) == node.servers.questions == []


@pytest.mark.parametrize("observer", ["policy", "wiring", "rule"])
def test_it_only_reports_where_so_told(node, task, observer):
    if observer == "policy":
        node.set_policy(mode="observe")
    elif observer == "wiring":
        commands.install("slurm", others="observe")
    else:
        set_rule(node, action="report")
    assert sweep(node) == [f"rule-gone: 1 process of ana, {GONE}!"]
    assert node.signalled() == set()


def test_what_an_observed_job_left_is_only_reported(node, task):
    job = slurm_job(node, queue="trial")
    node.processes.exit(node.bystanders.pop(), node.bystanders.pop())  # hers, from the job
    job.leave()
    job.end()
    assert f"rule-gone: 1 process of ana, {GONE}!" in sweep(node)
    assert node.signalled() == {task}


def test_an_entry_spares_until_its_time_is_up(node, task):
    node.set_policy(spare=(Spare("sync", HOUR, user=("ana",), program=("worker",)),))
    worker = user_unit(node)
    sweep(node)
    assert node.signalled() == {task}
    node.clock.advance(HOUR)
    sweep(node)
    assert node.signalled() == {task, worker}


@pytest.mark.parametrize("keys", [{}, {"user": ("ana",)}])
def test_a_spared_program_keeps_its_container(node, task, monkeypatch, keys):
    give_subordinate_uids(monkeypatch)
    node.set_policy(spare=(Spare("licences", HOUR, program=("lmgrd",), **keys),))
    monitor = node.start("conmon", uid=ANA.uid)
    first = node.start("entrypoint", monitor, uid=100004)
    kept = {monitor, first, node.start("lmgrd", first, uid=100004), node.start("logger", first)}
    kept.add(node.start("podman pause", uid=ANA.uid))
    other = node.start("postgres", other_monitor := node.start("conmon", uid=ANA.uid), uid=100004)
    sweep(node)
    assert node.signalled() == {task, other, other_monitor}
    node.clock.advance(HOUR)
    sweep(node)
    assert kept < node.signalled()


def test_the_other_keys_narrow_it(node, task):
    set_rule(node, program="task", max_age=HOUR)
    user_unit(node)
    node.clock.advance(HOUR)
    timed_task(node)
    sweep(node)
    assert node.signalled() == {task}


def give_subordinate_uids(monkeypatch):
    read = listing.accounts.read
    ranges = {ANA.uid: (range(100000, 165536),)}
    monkeypatch.setattr(listing.accounts, "read", lambda *a: read(*a)._replace(subordinate=ranges))


def test_her_subordinate_uids_go_and_stay_with_her(node, task, monkeypatch):
    give_subordinate_uids(monkeypatch)
    container = node.start("container", task, uid=100004)
    listed_by_slurm(node)
    sweep(node)
    listed_by_slurm(node, state="COMPLETED")
    node.set_policy(spare=(Spare("hers", HOUR, user=("ana",)),))
    sweep(node)
    assert node.signalled() == set()
    node.set_policy(spare=())
    sweep(node)
    assert node.signalled() == {task, container}
