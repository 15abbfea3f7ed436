"""Stand-in job managers on the login host, whose jobs are in a real Grid Engine."""

import os
import shutil

import pytest

from tests.conftest import running_lab
from tests.lab.cluster import POLICY, QUICK_POLICY, bystander
from tests.lab.globus import (
    EXAMPLE_POLICY,
    FAILED,
    HOST,
    STAGE_OUT,
    UNSUBMITTED,
    Gatekeeper,
    state_text,
)
from tests.lab.sge.grid import Grid
from tests.support import until


@pytest.fixture(scope="module")
def lab():
    with running_lab("sge", ["sge_qmaster", "sge_execd", "qsub"]) as lab:
        lab.write(HOST, POLICY, QUICK_POLICY)
        yield lab


@pytest.fixture(scope="module")
def jobs(lab):
    """Ids as Globus writes them. No queue can take the pending one."""
    grid, space = Grid(lab), lab.workspace()
    ids = {
        "running": grid.submit(space, "sleep 600"),
        "held": grid.submit(space, "true", "-h", user="ben"),
        "pending": grid.submit(space, "true", "-w n -l arch=none"),
        "later": grid.submit(space, "true", "-a 203701010000"),
        "array": grid.submit(space, "true", "-h -t 1-3"),
        "gone": grid.submit(space, "true", "-h"),
    }
    grid.delete(ids["gone"])
    until(lambda: grid.states(ids["running"]) == ["r"] and not grid.states(ids["gone"]))
    written = {kind: f"{number}.0" for kind, number in ids.items()}
    return {**written, "array": ",".join(f"{ids['array']}.{task}" for task in (1, 2, 3))}


@pytest.fixture
def gatekeeper(lab, space):
    gatekeeper = Gatekeeper(lab, space)
    with bystander(lab, f"ana@{HOST}"):
        yield gatekeeper
    gatekeeper.close()


def with_qstat(space, script):
    """A prefix under which the script runs in place of qstat; `$QSTAT` is the real one."""
    space.outside("bin").mkdir(exist_ok=True)
    space.script("bin/qconf", "exit 1")
    space.script("bin/qstat", f"QSTAT={shutil.which('qstat')}\n{script}")
    return f"PATH={space}/bin:$PATH"


def test_five_hundred_managers_and_one_is_hung(lab, space, gatekeeper, jobs):
    finished, serving = [], []
    for number, live in enumerate([*jobs.values()] * 83):
        manager = gatekeeper.add(user=("ana", "ben")[number % 5 == 0])
        manager.serve(jobs["gone"], flat=number % 7 == 0)
        manager.serve(live, flat=number % 11 == 0)
        (finished if live == jobs["gone"] else serving).append(manager)
    finished.append(gatekeeper.add("999999.0"))
    with gatekeeper.hung_mount() as mount:
        hung = gatekeeper.add(
            jobs["gone"], options=f"-state-file-dir {mount}", HANGS_ON=f"{mount}/x"
        )
        gatekeeper.start()
        everyone = {each.pid for each in (*finished, *serving, hung)}
        assert len(everyone) == 500

        counted = with_qstat(space, f'echo >>{space}/questions; exec $QSTAT "$@"')
        found = lab.json(HOST, f"{counted} timeout 30 jobreaper ps")
        assert space.outside("questions").read_text() == "\n"
        assert (found[0]["pid"], found[0]["stuck"]) == (hung.pid, True)
        managers = {each["pid"]: each["manager"] for each in found if each["manager"]}
        assert managers.keys() == everyone
        assert [pid for pid, each in managers.items() if each["hung"] or each["doubt"]] == [
            hung.pid
        ]
        safe = {pid for pid, each in managers.items() if each["safe_to_end"]}
        assert safe == {each.pid for each in finished}

        unreadable = gatekeeper.sweep(prefix=with_qstat(space, "SGE_QMASTER_PORT=1 exec $QSTAT $1"))
        assert unreadable.returncode == 1
        assert "the sge queue could not be read" in unreadable.stdout
        assert gatekeeper.living() == everyone

        counted = with_qstat(space, f'echo >>{space}/questions; exec $QSTAT "$@"')
        swept = gatekeeper.sweep(f"--metrics {space}/metrics", counted)
        assert swept.returncode == 0, swept
        assert gatekeeper.living() == everyone - safe
        assert space.outside("questions").read_text() == "\n\n"
    records = lab.records(HOST, "rule-finished-managers")
    assert {each["pid"] for record in records for each in record["leftovers"]} == safe


def test_what_each_manager_serves(lab, space, gatekeeper, jobs):
    gone, held = (jobs[kind].partition(".")[0] for kind in ("gone", "held"))
    mixed = gatekeeper.add(jobs["gone"], jobs["held"])
    submitting, drafting, staging, refused = (gatekeeper.add(jobs["gone"]) for _ in range(4))
    submitting.serve(" ", UNSUBMITTED)
    gatekeeper.write("ana", f"{drafting.folder}/job.1.1.tmp", "")
    staging.serve(jobs["gone"], STAGE_OUT)
    refused.serve(" ", FAILED)
    struck = gatekeeper.add("")
    parent = gatekeeper.add(jobs["gone"], FORKS="yes")
    forked = gatekeeper.add("0b9f31c2-7d1e-11ee-b962-0242ac120002:1", lrm="fork")
    unforked = gatekeeper.add("4194305,4194306", lrm="fork")
    lsf = gatekeeper.add("12", lrm="lsf")
    gatekeeper.start()
    (child,) = map(int, lab.run(HOST, f"ps -o pid= --ppid {parent.pid}").split())

    listed = gatekeeper.listed()
    assert listed[mixed.pid] == {
        "lrm": "sge",
        "jobs": [{"id": held, "state": "queued"}, {"id": gone, "state": "gone"}],
        "safe_to_end": False,
        "hung": False,
        "doubt": "",
    }
    for manager, state in [
        (submitting, "submitting"),
        (drafting, "submitting"),
        (staging, "staging-out"),
        (forked, "queued"),
        (lsf, "unknown"),
    ]:
        assert listed[manager.pid]["jobs"][0]["state"] == state
    assert [each["pid"] for each in lab.processes(HOST, f"--managers -j {held}")] == [mixed.pid]
    assert gatekeeper.listed(f"ana@{HOST}") == listed
    assert not any(each["safe_to_end"] for each in gatekeeper.listed(f"ben@{HOST}").values())
    table = lab.run("node2", f"jobreaper ps --managers -e -w {HOST}").splitlines()
    rows = {line.split()[1]: " ".join(line.split()) for line in table}
    assert f"sge {held} queued; {gone} gone no " in rows[str(mixed.pid)]
    assert f"unknown: it is a child of manager {parent.pid}" in rows[str(child)]

    before = gatekeeper.living()
    assert "would reap 4 processes of ana" in gatekeeper.sweep("--dry-run").stdout
    assert gatekeeper.living() == before
    gatekeeper.sweep()
    assert before - gatekeeper.living() == {e.pid for e in (refused, struck, parent, unforked)}


def test_where_the_state_files_are(lab, space, gatekeeper, jobs):
    """A live job in any place that a manager may use keeps it."""
    space.outside("bare.conf").write_text("-log-levels ERROR\n")
    space.outside("bare.conf").chmod(0o644)
    bare = f"{space}/bare.conf"
    lab.run(f"ana@{HOST}", f"mkdir -p .globus/job/{HOST} {space}/moved/ana/{HOST}")
    at_home = gatekeeper.add(conf=bare, LOCK=f"/home/ana/.globus/job/{HOST}/sge.t.1a.lock")
    lab.write(HOST, "/var/lib/globus/gram_job_state/x", "")
    lab.run(HOST, "chmod 1777 /var/lib/globus/gram_job_state")
    default = "/var/lib/globus/gram_job_state/ana/t.1a/sge/job.1.2"
    lab.write(f"ana@{HOST}", default, state_text(jobs["held"], tag="t.1a"))
    moved = gatekeeper.add(
        options=f"-globus-job-dir {space}/moved", LOCK=f"{space}/moved/ana/{HOST}/sge.2b.lock"
    )
    gatekeeper.write("ana", "state/ana/2b/sge/job.1.2", state_text(jobs["held"], tag="2b"))
    conf_changed_since = gatekeeper.add(jobs["held"], conf=bare)
    old_format = gatekeeper.add(lrm="sge")
    path = old_format.serve(jobs["held"], flat=True)
    path.write_text("\n".join(path.read_text().split("\n")[:14]) + "\n")
    gatekeeper.start()
    listed = gatekeeper.listed()
    held = {"id": jobs["held"].partition(".")[0], "state": "queued"}
    assert listed[old_format.pid]["jobs"] == [held]
    path.unlink()
    listed = gatekeeper.listed()
    for manager in (at_home, moved, conf_changed_since):
        assert listed[manager.pid]["jobs"] == [held]


def test_any_doubt_spares_a_manager(lab, space, gatekeeper, jobs):
    proxy = gatekeeper.write("ana", "proxy", state_text(jobs["gone"]))
    proxy.chmod(0o600)
    os.utime(proxy, (1, 2))  # so that even `relatime` would note a read
    spoilers = [
        ("not a plain file", lambda path: (path.unlink(), os.mkfifo(path))),
        ("not a plain file", lambda path: (path.unlink(), path.symlink_to(f"{space}/proxy"))),
        ("not a plain file", lambda path: (path.unlink(), os.link(proxy, path))),
        ("another account's", lambda path: os.chown(path, gatekeeper.uids["ben"], -1)),
        ("Permission denied", lambda path: path.chmod(0)),
        ("too large", lambda path: os.truncate(path, 1 << 40)),
        ("not a whole state file", lambda path: os.truncate(path, 60)),
        ("not a list of sge job ids", lambda path: path.write_text(state_text("Your.0"))),
        ("not named as", lambda path: path.rename(path.with_name("job.\x1b[2J"))),
    ]
    doubts = []
    for doubt, spoil in spoilers:
        doubts.append((manager := gatekeeper.add(jobs["gone"]), doubt))
        spoil(manager.serve(jobs["gone"]))
    doubts.append((gatekeeper.add(), "no state file"))
    doubts.append((gatekeeper.add(jobs["gone"], LOCK=""), "no lock file"))
    doubts.append((gatekeeper.add(jobs["gone"], conf=f"{space}/proxy"), "everyone may read"))
    with gatekeeper.hung_mount() as mount:
        finished = gatekeeper.add(jobs["gone"])
        for _ in range(30):
            doubts.append((gatekeeper.add(jobs["gone"], conf=f"{mount}/conf"), "did not answer"))
        gatekeeper.start()
        listed = gatekeeper.listed()
        for manager, doubt in doubts:
            assert doubt in listed[manager.pid]["doubt"]
        assert [each["hung"] for each in listed.values()] == [True] * 30 + [False] * 13
        assert all(map(str.isprintable, lab.run(HOST, "jobreaper ps -e").split("\n")))
        before = gatekeeper.living()
        gatekeeper.sweep()
        assert before - gatekeeper.living() == {finished.pid}
    assert proxy.stat().st_atime == 1


def test_a_job_that_comes_after_the_queue_was_read(lab, space, gatekeeper, jobs):
    taker, finished = gatekeeper.add(jobs["gone"]), gatekeeper.add(jobs["gone"])
    gatekeeper.start()
    paused = with_qstat(space, f'$QSTAT "$@"; {space.pause()}')
    with lab.policy(HOST, EXAMPLE_POLICY):
        sweep = lab.start(HOST, f"{paused} jobreaper sweep")
        space.reach("go")
        taker.serve(f"{Grid(lab).submit(space, 'true', '-h')}.0")
        space.proceed()
        assert "spared 1 of ana" in sweep.communicate(timeout=60)[0]
    assert gatekeeper.living() == {taker.pid}
    record = lab.records(HOST, "rule-finished-managers")[-1]
    assert [each["pid"] for each in record["leftovers"]] == [finished.pid]


@pytest.mark.parametrize("answer", ["exit 0", "echo '<job_info/>'", "echo '<comunication_error/>'"])
def test_an_answer_that_is_no_list_ends_none(space, gatekeeper, jobs, answer):
    manager = gatekeeper.add(jobs["gone"])
    gatekeeper.start()
    assert gatekeeper.sweep(prefix=with_qstat(space, answer)).returncode == 1
    assert gatekeeper.living() == {manager.pid}


@pytest.mark.parametrize(
    ("defaults", "state"), [("-u root -s r", "queued"), ("-s z", "queued"), ("-q x", "unknown")]
)
def test_qstats_defaults_hide_no_job(lab, gatekeeper, jobs, defaults, state):
    manager = gatekeeper.add(jobs["held"])
    gatekeeper.start()
    with lab.changed(HOST, f"echo '{defaults}' >~/.sge_qstat", "rm ~/.sge_qstat"):
        for prefix in ("", "HOME=/home/ana"):
            (found,) = lab.json(HOST, f"{prefix} jobreaper ps --managers")
            assert (found["pid"], found["manager"]["jobs"][0]["state"]) == (manager.pid, state)


def test_grid_monitors_are_only_reported(lab, space, gatekeeper):
    script = space.script("grid_manager_monitor_agent.ana.1", "#!/usr/bin/perl\nsleep 300;")
    start = f"perl {script} --maxtime=3600s </dev/null >/dev/null 2>&1 & echo $!"
    pids = [lab.run(f"{user}@{HOST}", start) for user in ("ana", "ana", "ben")]
    assert (
        gatekeeper.sweep().stdout == "job rule-extra-monitors: 1 process of ana over its limits\n"
    )
    with lab.policy(HOST, EXAMPLE_POLICY.replace("max_age: 1h", "max_age: 1ms")):
        assert "rule-old-monitors: 1 process of ben" in lab.call(HOST, "jobreaper sweep").stdout
    assert [lab.state_of(HOST, pid) for pid in pids] == ["S"] * 3
    lab.run(HOST, f"kill {' '.join(pids)}")


def test_a_node_with_no_manager_loads_nothing_for_them(lab):
    with lab.policy("node2", EXAMPLE_POLICY):
        for command in ("ps", "sweep"):
            imports = lab.call("node2", f"{lab.venv}/bin/python -v -m jobreaper {command}").stderr
            assert "jobreaper.reaping.rules" in imports
            assert "globus" not in imports
