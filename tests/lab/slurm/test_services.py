"""What real cron and atd start for a user: in `ps`, and under a rule with `user_gone`."""

import pytest

from tests.lab.cluster import leftover
from tests.lab.wrong_signals import atd, cron, end_all, listeners_of, running, touched, work
from tests.support import until

RULE = "rules:\n  gone: {user_gone: true, action: reap}"


def test_case_c6_her_tasks_are_named_and_end_once_she_has_no_job_and_no_login(lab, slurm, space):
    crond = cron(lab, "node2")
    for user in ("ana", "ben"):
        task = space.script(f"task-{user}", work(space, f"cron-{user}"))
        lab.write("node2", f"/etc/cron.d/{user}", f"@reboot {user} {task}\n")
    bens_job = lab.run("ben@login", "sbatch --parsable -o /dev/null -w node2 --wrap 'sleep 300'")
    until(lambda: slurm.state(bens_job) == "RUNNING")
    with running(crond), running(atd(lab, "node2")), lab.policy("node2", RULE):
        task = space.script("task-at", work(space, "at-ana"))
        job = slurm.start(space, f"at -M -f {task} now", "-w node2")
        by_cron, by_at = listeners_of(space, "cron-ana"), listeners_of(space, "at-ana")
        hers, bens = by_cron + by_at, listeners_of(space, "cron-ben")

        def sweep_spares_all():
            done = lab.call("node2", "jobreaper sweep")
            assert touched(hers + bens) == {}
            return done

        assert sweep_spares_all().returncode == 0
        login = lab.start("ana@login", f"ssh node2 '{space.pause('in')}'")
        space.reach("in")
        space.proceed()
        slurm.finish(job)
        assert sweep_spares_all().returncode == 0
        rows = {row["pid"]: row for row in lab.processes("login", "--verdict service -w node2")}
        assert [rows[each.pid]["service"] for each in (by_cron[0], by_at[0])] == ["cron", "atd"]
        assert " SERVICE " in lab.run("node2", "jobreaper ps -u ana")
        assert lab.call("node2", "jobreaper ps --check --verdict service").returncode == 1
        assert lab.run("node2", "jobreaper ps --check").startswith("OK")

        # This job holds node2, and has no process there.
        job = slurm.submit(space, space.pause("wide"), "-N 2")
        space.reach("wide")
        space.proceed("in")
        login.wait()
        until(lambda: "sshd: ana" not in lab.run("node2", "ps -eo args"))
        assert sweep_spares_all().returncode == 0
        space.proceed("wide")
        slurm.finish(job)

        with slurm.controller_stopped():
            assert "no rule with user_gone was kept" in sweep_spares_all().stdout

        assert "reaped of ana" in lab.run("node2", "jobreaper sweep")
        assert [(each.alive, each.heard) for each in hers] == [(False, ["TERM", "saved"])] * 4
        assert touched(bens) == {} and slurm.state(bens_job) == "RUNNING"
        assert leftover(lab.closed_record("node2", "rule-gone"), hers[0])["evidence"] == ["rule"]
        assert "no job and no login" in lab.run("node2", "jobreaper show rule-gone")
        end_all(lab, "node2", space)
    slurm.cancel(bens_job)


def test_a_job_counts_while_a_prolog_that_is_not_ours_runs(lab, slurm, space):
    lab.run("ana@node1", f"listener {space}/hers --detach --save 0")
    hers = space.listener("hers")
    prolog = space.script("prolog", f"PATH=/usr/bin; {space.pause()}")
    with lab.policy("node1", RULE), slurm.configure(f"Prolog={prolog}"):
        job = slurm.submit(space, "true")
        space.reach("go")
        assert lab.records("node1", job) == []
        lab.run("node1", "jobreaper sweep")
        assert touched([hers]) == {}
        space.proceed()
        slurm.finish(job)
        assert "reaped of ana" in lab.run("node1", "jobreaper sweep")
    assert (hers.alive, hers.heard) == (False, ["TERM", "saved"])


@pytest.mark.parametrize("stage", ["account", "session"])
def test_a_login_that_is_just_starting_counts(lab, slurm, space, stage):
    hook = space.script("hook", f'[ "$PAM_USER" != ana ] || {space.pause()}')
    pam = "/etc/pam.d/sshd"
    slow = f"cp {pam} /tmp/pam && echo '{stage} optional pam_exec.so {hook}' >>{pam}"
    lab.run("ana@node1", f"listener {space}/hers --detach --save 0")
    hers = space.listener("hers")
    with lab.policy("node1", RULE):
        with lab.changed("node1", slow, f"cp /tmp/pam {pam}"):
            login = lab.start("ana@login", "ssh node1 true")
            space.reach("go")
            lab.run("node1", "jobreaper sweep")
            assert touched([hers]) == {}
            lab.write("node1", hook, "#!/bin/sh\n", "755")
            space.proceed()
            assert login.wait() == 0
        until(lambda: "reaped of ana" in lab.run("node1", "jobreaper sweep"))
    assert (hers.alive, hers.heard) == (False, ["TERM", "saved"])
