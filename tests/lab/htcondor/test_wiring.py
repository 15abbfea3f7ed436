import pytest

from tests.lab.broken_python import FAULTS, broken_python
from tests.support import until

WRAPPER = "/usr/libexec/jobreaper/installed/job_wrapper"
SITE_CONFIG = "/etc/condor/condor_config.local"
SELF_PORTRAIT = """#!/bin/sh
cat /proc/$$/cmdline; echo; cat /proc/$$/environ; echo; cat; ls /proc/$$/fd
grep -E '^(Sig(Blk|Ign)|Umask)' /proc/self/status; exit 7
"""


def is_tagged(lab, pid):
    soft = lab.run("node1", f"grep locks /proc/{pid}/limits").split()[3]
    return soft != "unlimited"


def configuration(lab):
    return lab.run("node1", "find /etc/condor /etc/cron.d -type f -exec md5sum {} + | sort")


def test_install_and_uninstall_with_a_job_running(lab, pool):
    before = configuration(lab)
    assert "would write" in lab.run("node1", "jobreaper install htcondor --dry-run")
    assert lab.call("node1", "jobreaper install htcondor --queue q").returncode == 2
    assert configuration(lab) == before
    lab.run("node1", "jobreaper install htcondor")
    assert "jobreaper sweep" in lab.run("node1", "cat /etc/cron.d/jobreaper")
    assert "Nothing to change" in lab.run("login", "jobreaper install htcondor -w node1")
    with pool.listening() as job:
        assert is_tagged(lab, job.top)
        lab.run("node1", "jobreaper uninstall htcondor")
        assert configuration(lab) == before
        assert lab.run("node1", "jobreaper uninstall htcondor") == "Nothing to change."
        assert [p["job"] for p in lab.processes("node1") if p["pid"] == job.top] == [job.label]
        with pool.listening() as later:
            assert not is_tagged(lab, later.top)


def test_a_sites_wrapper_runs_on(lab, pool, space):
    sites = space.script("wrapper", f'echo "$@" >{space}/wrapped; exec "$@"')
    setting = f"echo USER_JOB_WRAPPER = {sites} >{SITE_CONFIG}"
    with lab.changed("node1", setting, f"rm {SITE_CONFIG}; jobreaper uninstall htcondor"):
        lab.run("node1", "jobreaper install htcondor && jobreaper install htcondor")
        with pool.listening() as job:
            assert is_tagged(lab, job.top)
        assert space.outside("wrapped").read_text() == f"{job.space}/job\n"
        lab.run("node1", f"sed -i s/^/STARTER./ {SITE_CONFIG}")
        assert "rename it" in lab.call("node1", "jobreaper install htcondor").stderr


@pytest.mark.parametrize(
    "fault",
    [
        "",
        "print('noise', flush=True); os.read(0, 99); raise SystemExit(9)",
        "os.kill(os.getpid(), 9)",
        "import signal; signal.pause()",
    ],
)
def test_the_job_is_unchanged_whatever_befalls_the_library(lab, space, wired, fault):
    program = space.script("job", SELF_PORTRAIT)

    def portrait(wrapper):
        command = f"trap '' PIPE; env -i 'odd-name=\udcff' {wrapper} {program} '' 'a b' -I"
        done = lab.call("ana@node1", command, "input\n")
        return done.returncode, done.stdout, done.stderr

    with lab.sabotaged("node1", "schedulers/htcondor/wrapper.py", fault):
        assert portrait(WRAPPER) == portrait("")


@pytest.mark.parametrize("fault", FAULTS)
def test_with_no_python_a_job_runs_and_a_login_gets_in(lab, pool, space, logins, fault):
    with broken_python(lab, "node1", fault):
        pool.run(f"ssh node1 touch {space}/ran")
        doctor = lab.call("login", "jobreaper doctor -w node1")
    assert space.outside("ran").exists()
    assert doctor.returncode == 1 and "node1: its Python cannot start" in doctor.stderr, doctor


def test_a_limit_too_small_for_python_fails_no_job(lab, real_pool, wired, space):
    with lab.changed("node1", f"echo STARTER_RLIMIT_AS = 10 >{SITE_CONFIG}", f"rm {SITE_CONFIG}"):
        real_pool.run(f"ulimit -v >{space}/limit")
    assert space.outside("limit").read_text() == "10240\n"


def test_a_job_dies_of_its_own_signal(lab, real_pool, wired):
    job = real_pool.run("kill -USR1 $$")
    history = f"condor_history {job.label} -af ExitSignal"
    assert until(lambda: lab.run("node1", history)) == "10"
    lab.run("node1", "jobreaper sweep")
    assert lab.why("node1", job.label)["cause"] == "signal"


def test_a_hung_library_leaves_the_job_no_child(lab, wired):
    with lab.sabotaged("node1", "schedulers/htcondor/wrapper.py", "import signal; signal.pause()"):
        assert lab.run("ana@node1", f"{WRAPPER} /usr/bin/perl -e 'print wait'") == "-1"


def test_a_python_that_jobs_cannot_see_is_refused(lab, real_pool):
    with lab.changed("node1", f"cp -a {lab.venv} /tmp/venv", "rm -r /tmp/venv"):
        done = lab.call("node1", "/tmp/venv/bin/python -m jobreaper install htcondor --dry-run")
    assert "MOUNT_UNDER_SCRATCH hides /tmp" in done.stderr


def test_a_transfer_plugin_starts_no_record(lab, wired, space):
    """A starter forks to fetch a URL, and the fork runs the plugin as the owner."""
    plugin = space.script("plugin", f"echo $PPID $$ >{space}/pids; {space.pause()}")
    as_ana = "setpriv --reuid ana --regid ana --clear-groups"
    starter = space.script("condor_starter", f"({as_ana} {plugin}; true); true")
    lab.run("node1", f"{starter} </dev/null >/dev/null 2>&1 &")
    space.reach("go")
    fork, pid = map(int, space.outside("pids").read_text().split())
    assert [p["verdict"] for p in lab.processes("node1") if p["pid"] == pid] == ["live"]
    lab.run("node1", "jobreaper sweep")
    space.proceed()
    assert lab.records("node1", f"starter-{fork}") == []
