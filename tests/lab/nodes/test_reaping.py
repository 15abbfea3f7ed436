"""All of a job ends on its other nodes, however it got there."""

import time
from contextlib import ExitStack

import pytest

from tests.lab.cluster import bystander, events, leftover
from tests.patching import sed
from tests.support import until

endings = pytest.mark.parametrize("ending", ["normal end", "qdel"])
OPEN_MPI = "mpirun.openmpi --bind-to none -n 2 --map-by node"
LAUNCHES = {
    "qrsh": ("tight", "qrsh -inherit node2"),
    "ssh": ("loose", "ssh node2"),
    "Open MPI by qrsh": ("tight", OPEN_MPI),
    "Open MPI by ssh": ("loose", f"{OPEN_MPI} --mca plm_rsh_disable_qrsh 1"),
    "MPICH by qrsh": ("tight", "mpiexec.mpich -launcher sge -n 2"),
    "MPICH by ssh": ("loose", "mpiexec.mpich -launcher ssh -n 2"),
}


@endings
@pytest.mark.parametrize("launch", LAUNCHES)
def test_no_stray_survives_on_the_second_node(lab, grid, space, launch, ending):
    pe, launcher = LAUNCHES[launch]
    rank = f'[ "$(hostname)" = node2 ] || exit 0; strays leave {space}/strays; {space.pause()}'
    job = grid.submit_parallel(space, f"{launcher} {space.script('rank', rank)}", pe)
    space.reach("go")
    assert space.strays() == "14 of 14"
    grid.end(space, job, ending)
    if pe == "tight":  # a task that is still running is left to its own hook
        until(lambda: space.strays() == "0 of 14")
    assert space.strays() == "0 of 14"
    record = until(lambda: [r for r in lab.records("node2", job) if r["leftovers"]])[0]
    strongest = {each["evidence"][0] for each in record["leftovers"]}
    assert strongest - {"ancestry"} == {"cgroup" if pe == "tight" else "login"}


@pytest.mark.parametrize("wiring", ["whole", "no PAM"])
def test_each_kind_alone_over_a_connection_that_has_closed(lab, grid, space, wiring):
    script = f"""kind=$(strays kinds | sed -n "${{SGE_TASK_ID}}s/ .*//p")
        ssh node2 env -i PATH=/usr/bin /usr/local/bin/strays leave {space}/strays $kind"""
    with without_pam(lab) if wiring == "no PAM" else ExitStack():
        job = grid.submit_parallel(space, script, options="-t 1-14 -tc 4")
        grid.finish(job, attempts=None)
    assert space.strays() == "0 of 14"


def without_pam(lab):
    pam = "/etc/pam.d/sshd"
    change = f"cp -p {pam} {pam}.whole && {sed('/pam_session/d', pam)}"
    return lab.changed("node2", change, f"mv {pam}.whole {pam}")


@pytest.mark.parametrize("pam", [True, False], ids=["PAM", "no PAM"])
def test_with_her_own_rc_the_marks_that_remain_tie_the_login(lab, grid, space, pam):
    with ExitStack() as stack:
        stack.enter_context(lab.changed("ana@node2", "touch .ssh/rc", "rm .ssh/rc"))
        stack.enter_context(ExitStack() if pam else without_pam(lab))
        job = grid.submit_parallel(space, f"ssh node2 strays leave {space}/strays")
        grid.finish(job)
    assert space.strays() == "0 of 14"


@endings
@pytest.mark.parametrize("target", ["node1", "localhost"])
def test_ssh_to_the_jobs_own_node(lab, grid, space, target, ending):
    job = grid.submit(space, f"ssh {target} strays leave {space}/strays; {space.pause()}")
    grid.end(space, job, ending)
    assert space.strays() == "0 of 14"


def test_a_login_made_from_another_of_its_nodes(lab, grid, space):
    script = f"ssh node2 ssh node3 listener {space}/far --detach --save 0"
    grid.finish(grid.submit_parallel(space, script, nodes=3))
    assert space.listener("far").heard == ["TERM", "saved"]


def test_the_stages_go_launcher_first_node_other_nodes_and_share_one_grace(lab, grid, space):
    script = f"""
        for node in node2 node3; do ssh $node listener {space}/$node --detach; done
        listener {space}/node1 --detach; listener {space}/launcher --name mpirun --save 0.3; true
    """
    hours = """stages:
        - {signal: TERM, to: launchers, wait: 1h}
        - {signal: TERM, wait: 1h}
        - {signal: KILL, wait: 5}"""
    with lab.policy("node1", hours):
        job = grid.submit_parallel(space, script, nodes=3)
        space.listener("launcher").ready()
    grid.delete(job)
    listeners = {node: space.listener(node) for node in ("node1", "node2", "node3")}
    # Each would wait an hour, so all can have been warned only if they wait together.
    until(lambda: all(each.heard for each in listeners.values()))
    times = {node: each.time_of("TERM") for node, each in listeners.items()}
    assert space.listener("launcher").time_of("saved") < times["node1"]
    assert times["node1"] < min(times["node2"], times["node3"])
    for node, each in listeners.items():
        lab.run(node, f"kill -KILL {each.pid}")
    grid.finish(job)


@pytest.mark.parametrize("launch", [name for name in LAUNCHES if "MPI" in name])
def test_mpirun_hears_term_first_and_its_ranks_save(lab, grid, space, launch):
    pe, launcher = LAUNCHES[launch]
    rank = space.script("rank", f"exec listener {space}/$(hostname) --save 2.5")
    with ExitStack() as stack:
        for node in ("node1", "node2"):
            stack.enter_context(
                lab.changed(node, "mv /etc/jobreaper /etc/j", "mv /etc/j /etc/jobreaper")
            )
        job = grid.submit_parallel(space, f"{launcher} {rank}; true", pe)
        ranks = [space.listener(node).ready() for node in ("node1", "node2")]
    grid.delete(job)
    grid.finish(job, attempts=None)
    record = lab.closed_record("node1", job)
    first = events(record, "signal")[0]
    (mpirun,) = (each for each in record["leftovers"] if each["pid"] in first["pids"])
    assert (first["to"], mpirun["name"]) == ("launchers", launcher.split()[0])
    assert [each.heard[-2:] for each in ranks] == [["TERM", "saved"]] * 2


@pytest.mark.parametrize("fault", ["down", "sshd hangs", "hangs after login", "no ssh for root"])
def test_a_node_that_is_not_reached_is_named_and_holds_up_no_other(lab, grid, space, fault):
    script = f"""for n in node2 node3; do ssh $n listener {space}/$n --detach --save 0; done
        {space.pause()}"""
    job = grid.submit_parallel(space, script, nodes=3)
    space.reach("go")
    sshd = "$(cat /run/sshd.pid)"
    breakage = {
        "down": lambda: lab.changed(
            "node1",
            "ip neigh replace 10.77.0.3 lladdr 2:0:0:0:0:1 dev eth0",
            "ip neigh del 10.77.0.3 dev eth0",
        ),
        "sshd hangs": lambda: lab.changed("node3", f"kill -STOP {sshd}", f"kill -CONT {sshd}"),
        "hangs after login": lambda: lab.sabotaged(
            "node3", "cli/agent.py", "signal.alarm(40); signal.pause()"
        ),
        "no ssh for root": lambda: lab.changed(
            "node3",
            "mount -B /dev/null /root/.ssh/authorized_keys",
            "umount /root/.ssh/authorized_keys",
        ),
    }
    with breakage[fault]():
        # A later call leaves alone the logins of the job's last moments, which may be a rerun's.
        until(lambda: fault != "down" or time.time() > space.outside("go").stat().st_mtime + 5)
        space.proceed()
        record = lab.closed_record("node1", job)
    grid.finish(job)
    assert (record["unreached"], space.listener("node2").heard) == (["node3"], ["TERM", "saved"])
    assert "node3        NOT REACHED" in lab.run("node1", f"jobreaper show {job}")
    assert ("nodes_not_reached", job) in [(e["event"], e.get("job")) for e in lab.log("node1")]
    assert space.listener("node3").heard == []
    finisher = {"down": "node1", "sshd hangs": "node3"}.get(fault)
    lab.run(finisher, "jobreaper sweep") if finisher else lab.run("node1", f"jobreaper reap {job}")
    assert space.listener("node3").heard == ["TERM", "saved"]
    lab.run("node1", "jobreaper sweep")
    assert lab.closed_record("node1", job)["unreached"] == []


def test_a_login_that_the_job_makes_during_its_grace(lab, grid, space):
    late = f"sleep 1; ssh node2 listener {space}/late --detach --save 0; exit"
    with lab.policy("node1", "stages: [{signal: TERM, wait: 1m}, {signal: KILL, wait: 5}]"):
        job = grid.submit_parallel(space, f"trap '{late}' TERM; {space.pause()}")
        grid.end(space, job, "qdel")
    assert space.listener("late").heard == ["TERM", "saved"]


def test_with_no_ssh_between_nodes_each_still_reaps_its_tasks(lab, grid, space):
    with lab.policy("node1", "other_nodes: false"):
        job = grid.submit_parallel(
            space, f"qrsh -inherit node2 strays leave {space}/strays", "tight"
        )
        grid.finish(job, attempts=None)
    until(lambda: space.strays() == "0 of 14")
    assert events(lab.closed_record("node1", job), "nodes") == []


def test_the_hook_uses_nothing_of_her_ssh(lab, grid, space):
    trap = space.script("ssh", f"touch {space}/sprung")
    config = f"printf 'LocalCommand {trap}\\nPermitLocalCommand yes\\n' >>.ssh/config"
    script = f"/usr/bin/ssh node2 listener {space}/remote --detach --save 0; {space.pause()}"
    job = grid.submit_parallel(space, script, options=f"-v PATH={space}:/usr/bin")
    space.reach("go")
    with lab.changed("ana@node1", config, "sed -i /LocalCommand/d .ssh/config"):
        grid.end(space, job, "normal end")
    assert space.listener("remote").heard == ["TERM", "saved"]
    assert not space.outside("sprung").exists()


def test_observing_reaches_the_other_nodes_and_sends_nothing(lab, grid, space):
    with lab.policy("node1", "mode: observe"):
        job = grid.submit_parallel(space, f"ssh node2 listener {space}/remote --detach --save 0")
        grid.finish(job)
    remote = space.listener("remote")
    assert leftover(lab.closed_record("node2", job), remote)["fate"] == "observed"
    assert (remote.alive, remote.heard) == (True, [])


def logged(lab, node):
    return [(line.get("job"), line["event"]) for line in lab.log(node)]


@pytest.mark.parametrize("launch", ["ssh", "qrsh"])
def test_a_node_whose_policy_breaks_names_the_job_that_it_only_observed(lab, grid, space, launch):
    pe, launcher = LAUNCHES[launch]
    script = f"{launcher} /usr/local/bin/listener {space}/remote --detach; {space.pause()}"
    with lab.policy("node1", f"other_nodes: {launch == 'ssh'}"):
        job = grid.submit_parallel(space, script, pe)
        space.reach("go")
    if launch == "qrsh":
        lab.closed_record("node2", job)  # its task's own end has had a sound policy
    with lab.policy("node2", "stagez: 1"):
        grid.end(space, job, "normal end")
        until(lambda: (job, "policy_broken") in logged(lab, "node2"))
    until(lambda: [each for each in lab.records("node2", job) if each["fates"]["observed"]])
    assert space.listener("remote").heard == []
    lab.run("node2", f"kill -KILL {space.listener('remote').pid}")


def test_sweep_writes_the_refused_end_of_a_task_whose_leftovers_wait(lab, grid, space):
    task = space.script(
        "task", f"listener {space}/left --detach --save 0; {space.pause('task-go')}"
    )
    job = grid.submit_parallel(space, f"qrsh -inherit node2 {task}; {space.pause()}", "tight")
    space.reach("task-go")
    spool = "/var/spool/jobreaper"
    with lab.changed("node2", f"mount --bind -o ro {spool} {spool}", f"umount -l {spool}"):
        space.proceed("task-go")
        until(lambda: (job, "record_not_written") in logged(lab, "node2"))
    assert space.listener("left").heard == []
    grid.end(space, job, "normal end")
    until(lambda: not space.listener("left").alive)
    lab.call("node2", "jobreaper sweep")
    assert lab.closed_record("node2", job)["fates"]["ended"] == 1


def test_one_show_and_one_list_for_all_nodes(lab, grid, space):
    """node2 is neither an admin nor a submit host."""
    assert lab.call("node2", "qstat").returncode == 1
    script = f"for node in node2 node3; do ssh $node listener {space}/$node --detach --save 0; done"
    job = grid.submit_parallel(space, script, nodes=3)
    grid.finish(job)
    shown = lab.run("login", f"jobreaper show {job} -w 'node[1-3]'")
    headings = [
        line.split(" on ")[1].split()[0] for line in shown.splitlines() if line.startswith("Job ")
    ]
    assert headings == ["node1", "node[2-3]"]
    assert "node[2-3]    1 reaped" in shown
    listed = lab.run("ana@login", "jobreaper list -n 2 -w node1 -w node2,node3").splitlines()[1:]
    assert sorted((row.split()[0], row.split()[4]) for row in listed) == [
        (job, "node1"),
        (job, "node[2-3]"),
    ]
    # Case D1: it has left nothing on its first node, which alone knows how it ended.
    leaked = lab.json("login", "jobreaper list --leftovers --cause exit --all -w 'node[1-2]'")
    assert [(e["node"], e["cause"]) for e in leaked if e["job"] == job] == [("node2", "exit")]
    counted = lab.json("login", "jobreaper list --leftovers --count user,node -w 'node[1-2]'")
    assert ("ana", "node2") in {(each["user"], each["node"]) for each in counted}
    assert len(lab.json("login", f"jobreaper show {job} -w 'node[1-3]'")) == 3
    partial = lab.call("login", f"jobreaper show {job} -w node2,node9")
    assert (partial.returncode, "on node2" in partial.stdout) == (1, True)
    assert partial.stderr.startswith("jobreaper: node9: ")


def test_sweep_ends_its_logins_on_a_node_that_it_was_not_given(lab, grid, space):
    job = grid.submit(space, f"ssh node3 strays leave {space}/strays; {space.pause()}")
    space.reach("go")
    assert {each["verdict"] for each in lab.processes("node3", f"--job {job}")} == {"live"}
    lab.run("node3", "jobreaper sweep")
    grid.end(space, job, "normal end")
    assert space.strays() == "14 of 14"
    rogues = lab.processes("login", "--rogue -w 'node[1-3]'")
    assert {(each["node"], each["job"]) for each in rogues if each["node"] == "node3"} >= {
        ("node3", job)
    }

    assert lab.call("node3", "SGE_QMASTER_PORT=1 jobreaper sweep").returncode == 1
    with lab.policy("node3", "mode: observe"):
        lab.run("node3", "jobreaper sweep")
    assert space.strays() == "14 of 14"
    with bystander(lab, "ana@login", "ssh -J node1 node3"):
        assert f"job {job}: ssh logins: " in lab.run("node3", "jobreaper sweep")
    assert space.strays() == "0 of 14"


def test_sweep_calls_the_other_nodes_of_a_job_that_lost_its_supervisors(lab, grid, space):
    """node2 may not ask the scheduler, so it could not finish the job by itself."""
    script = f"ssh node2 listener {space}/rank --detach --save 0; {space.pause()}"
    job = grid.submit_parallel(space, script)
    space.reach("go")
    until(lambda: time.time() > space.outside("go").stat().st_mtime + 5)
    (wrapper, _), (shepherd, _) = events(lab.records("node1", job)[0], "start")[0]["supervisors"]
    lab.run("node1", f"kill -STOP {wrapper}; kill -KILL {shepherd} {wrapper}")
    grid.finish(job)
    lab.run("node1", "jobreaper sweep")
    assert space.listener("rank").heard == ["TERM", "saved"]
