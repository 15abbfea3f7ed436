"""`ps` and `sweep` on a host with no scheduler, where `jobreaper run` makes the jobs."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.conftest import require
from tests.lab.cluster import POLICY, bystander, events, leftover
from tests.support import until

AS_ANA = "setpriv --reuid ana --regid ana --clear-groups"


@pytest.fixture(scope="module")
def lab(bare_lab):
    bare_lab.write("node1", POLICY, "stages: [{signal: TERM, wait: 1}, {signal: KILL, wait: 1}]")
    return bare_lab


@pytest.fixture(autouse=True)
def logins(lab):
    with bystander(lab, "ana@node1"), bystander(lab, "node1"):
        yield


class Job:
    """Root's `jobreaper run` of a script, which then waits for `space.proceed()`."""

    def __init__(self, lab, space, script):
        self._lab = lab
        space.outside("job").write_bytes(os.fsencode(f"{script}\n{space.pause()}"))
        self.process = lab.start("node1", f"echo $$; exec jobreaper run sh {space}/job")
        self._pid = self.process.stdout.readline().strip()
        self.label = f"run-{self._pid}"
        space.reach("go")

    def lose(self):
        self._lab.run("node1", f"kill -KILL {self._pid}")
        until(lambda: self._lab.state_of("node1", self._pid) == "")

    def record(self):
        return self._lab.records("node1", self.label)[-1]


def test_a_process_that_kill_cannot_end(lab, space):
    """Case 16."""
    require(":freezer:" in Path("/proc/self/cgroup").read_text(), "this needs the v1 freezer")
    job = Job(lab, space, f"listener {space}/frozen --detach; listener {space}/other --detach")
    frozen = space.listener("frozen")
    with lab.frozen("node1", frozen.pid):
        space.proceed()
        assert job.process.wait(60) == 0
        found = leftover(job.record(), frozen)
        assert (found["fate"], found["state"], found["seconds"] >= 0.9) == ("stuck", "D", True)
        assert not space.listener("other").alive
        first = lab.processes("node1")[0]
        assert (first["pid"], first["stuck"], first["job"]) == (frozen.pid, True, job.label)
        assert first["waits_on"] == lab.run("node1", f"cat /proc/{frozen.pid}/wchan")
        assert "STUCK" in lab.run("node1", "jobreaper ps").splitlines()[1]
        swept = lab.call("node1", "jobreaper sweep")
        assert (swept.returncode, swept.stdout) == (1, f"job {job.label}: 1 still STUCK\n")
    until(lambda: not frozen.alive)
    assert lab.run("node1", "jobreaper sweep") == f"job {job.label}: no longer stuck"
    assert job.record()["fates"] == {"ended": 2, "stuck": 0, "spared": 0, "observed": 0}
    assert "stuck, gone within" in lab.run("node1", f"jobreaper show {job.label}")
    assert lab.run("node1", "jobreaper sweep") == ""


def test_a_command_line_and_environment_that_block(lab, space):
    """Case 15."""
    lab.run("ana@node1", f"listener {space}/blocked --detach --name fifteen-letters")
    blocked = space.listener("blocked")
    binds = (f"mount --bind {space}/fifo /proc/{blocked.pid}/{f}" for f in ("cmdline", "environ"))
    lab.run("node1", f"mkfifo {space}/fifo && {' && '.join(binds)}")
    (found,) = (each for each in lab.processes("node1") if each["pid"] == blocked.pid)
    assert (found["name"], found["unread"]) == ("fifteen-letters", ["cmdline", "environ"])
    assert (
        f"could not read: {blocked.pid} (cmdline, environ)"
        in lab.call("node1", "jobreaper ps").stderr
    )
    with lab.policy("node1", "rules: {all: {command: '.', max_age: 1h, action: reap}}"):
        lab.run("node1", f"jobreaper sweep --metrics {space}/metrics")
    assert (blocked.alive, blocked.heard) == (True, [])
    lab.run("node1", f"kill -KILL {blocked.pid}")


def test_an_idle_rogue_that_holds_a_device_and_a_port(lab, space):
    lab.run("node1", "mknod /dev/mx0 c 1 3")
    serve = (
        "import socket, os; s = socket.create_server(('127.0.0.1', 7001)); s.set_inheritable(True)"
    )
    become = f"os.execvp('listener', ['listener', '{space}/idle', '--detach', '--save=0'])"
    job = Job(lab, space, f'python3 -c "{serve}; {become}" 5</dev/mx0')
    assert lab.call("node1", "jobreaper ps --rogue --check").returncode == 0
    job.lose()
    (idle,) = (
        e for e in lab.processes("node1", "--rogue") if e["pid"] == space.listener("idle").pid
    )
    assert (idle["devices"], idle["ports"], idle["evidence"][0]) == (["/dev/mx0"], [7001], "cgroup")
    assert "/dev/mx0 :7001" in lab.run("node1", f"jobreaper ps --job {job.label} --tree -e")
    for where, options in (("node1", ""), ("login", "-w node1,node2")):
        check = lab.call(where, f"jobreaper ps --rogue --check {options}")
        assert (check.returncode, check.stdout.count("\n")) == (1, 1)
        assert f"job {job.label} (root); holding /dev/mx0" in check.stdout
    lab.run("node1", "jobreaper sweep; rm /dev/mx0")
    assert lab.run("node1", "jobreaper ps --rogue --check") == "OK: 0 rogue processes | processes=0"
    assert lab.call("login", "jobreaper ps --rogue --check -w node1,node9").returncode == 1


def test_odd_names_stay_text_in_tables_json_and_metrics(lab, space):
    """Case 14."""
    name = b'\x1b[2J\n"\\\xff|'
    job = Job(
        lab,
        space,
        f"listener {space}/odd --detach --save 0 --name {shlex.quote(os.fsdecode(name))}",
    )
    job.lose()
    with lab.policy("node1", f"mode: observe\nmetrics_file: {space}/node.prom"):
        lab.call("node1", "jobreaper sweep")
    assert name in [os.fsencode(each["name"]) for each in lab.processes("node1", "--rogue")]
    for options in ("", "--tree", "--rogue --check"):
        lines = lab.call("node1", f"jobreaper ps {options}").stdout.split("\n")
        assert all(line.isprintable() for line in lines)
    metrics = space.outside("node.prom").read_text(encoding="ascii").splitlines()
    sample = r'jobreaper_\w+(\{(\w+="([^"\\]|\\[\\"])*",?)+\})? \d+'
    assert all(line.startswith("# ") or re.fullmatch(sample, line) for line in metrics)
    assert any(line.endswith(r'name="\\x1b[2J\\n\"\\\\xff|"} 1') for line in metrics)
    assert 'jobreaper_processes{verdict="rogue"} 2' in metrics
    lab.run("node1", f"jobreaper reap {job.label}")


@pytest.mark.parametrize(("uid", "verdict"), [(999, "system"), (1000, "untied"), (54321, "untied")])
def test_the_first_users_uid_is_a_users(lab, uid, verdict):
    """Case 12."""
    with bystander(lab, "node1", f"setpriv --reuid {uid} --regid {uid} --clear-groups") as listener:
        (found,) = lab.processes("node1", f"-u {uid}")
    assert (found["pid"], found["verdict"]) == (listener.pid, verdict)


def test_a_stalled_resolver_gives_numbers(lab):
    stall = "mkfifo /tmp/stall; mount --bind /tmp/stall /etc/passwd; rm /tmp/stall"
    output = lab.run("node1", f"unshare -m sh -c '{stall}; jobreaper ps -u 2001'")
    assert output.splitlines()[1].split()[1] == "2001"


def test_a_tree_that_has_changed_is_added_to_the_record(lab, space):
    job = Job(lab, space, f"({space.pause('grow')}; listener {space}/late --save 0) &")
    space.reach("grow")
    lab.run("node1", "jobreaper sweep; jobreaper sweep")
    assert len(events(job.record(), "snapshot")) == 1
    space.proceed("grow")
    late = space.listener("late").ready()
    lab.run("node1", "jobreaper sweep")
    _, second = events(job.record(), "snapshot")
    assert late.pid in [entry["pid"] for entry in second["tree"]]
    space.proceed()
    job.process.wait(60)


@pytest.mark.parametrize("run_survives", [True, False], ids=["watch kept", "watch gone"])
def test_records_from_before_a_reboot_are_closed_and_signal_nothing(lab, space, run_survives):
    """Case 13."""
    job = Job(lab, space, f"listener {space}/namesake --detach")
    job.lose()
    if not run_survives:
        lab.run("node1", "rm -r /run/jobreaper")
    boot_id = "/proc/sys/kernel/random/boot_id"
    with lab.changed(
        "node1", f"echo x >/tmp/boot; mount -B /tmp/boot {boot_id}", f"umount {boot_id}"
    ):
        assert lab.processes("node1", "--rogue") == []
        assert "closed" in lab.run("node1", "jobreaper sweep")
        assert lab.run("node1", "jobreaper sweep") == ""
    assert [end["how"] for end in events(job.record(), "end")] == ["stale"]
    assert (space.listener("namesake").alive, space.listener("namesake").heard) == (True, [])
    lab.run("node1", f"kill -KILL {space.listener('namesake').pid}")
    space.proceed()


@pytest.mark.parametrize("limit", ["expire_after: 30d", "spool_limit: 28K"])
def test_expiry_takes_the_oldest_and_keeps_a_running_jobs_record(lab, space, limit):
    lab.run("node1", "jobreaper sweep; rm -r /var/spool/jobreaper")
    running = Job(lab, space, "")
    lab.run("node1", "jobreaper sweep; for n in 1 2 3 4; do jobreaper run true; done")
    newest_first = lab.json("node1", "jobreaper list")
    for days, record in zip((10, 20, 40, 50, 900), newest_first):
        lab.run("node1", f"touch -d '{days} days ago' {record['record']}")
    with lab.policy("node1", limit):
        assert lab.run("node1", "jobreaper sweep --dry-run") == "would have expired 2 records"
        assert lab.run("node1", "jobreaper sweep") == "expired 2 records"
    kept = [record["job"] for record in lab.json("node1", "jobreaper list")]
    assert kept == [*(record["job"] for record in newest_first[:2]), running.label]
    assert lab.run("node1", "cd /var/spool/jobreaper; wc -l <index; ls jobs | wc -l").split() == [
        "3",
        "3",
    ]
    space.proceed()
    running.process.wait(60)


class TestRules:
    @pytest.fixture
    def start(self, lab, space):
        started = []

        def start_helper(log, user="ana", name="monitor"):
            lab.run(f"{user}@node1", f"listener {space}/{log} --detach --save 0 --name {name}")
            started.append(space.listener(log))
            return started[-1]

        yield start_helper
        lab.call("node1", f"kill -KILL {' '.join(str(e.pid) for e in started if e.alive)}")

    def sweep(self, lab, rule, options=""):
        with lab.policy("node1", f"rules: {{helpers: {{{rule}}}}}"):
            return lab.call("node1", f"jobreaper sweep {options}")

    def test_over_the_count_each_users_oldest_go(self, lab, start):
        hers = [start(f"ana{number}") for number in range(4)]
        others = [
            start("ben", "ben"),
            start("root0", "root"),
            start("root1", "root"),
            start("root2", "root"),
        ]
        others += [start(f"other{number}", name="monitor2") for number in range(3)]
        rule = "program: monitor, max_count: 2, action: reap"
        assert "would reap 2 processes of ana" in self.sweep(lab, rule, "--dry-run").stdout
        assert self.sweep(lab, rule).stdout == "job rule-helpers: 2 reaped of ana\n"
        assert [each.heard for each in hers + others] == [["TERM", "saved"]] * 2 + [[]] * 9
        record = lab.records("node1", "rule-helpers")[-1]
        assert (record["name"], leftover(record, hers[0])["evidence"][0]) == ("helpers", "rule")

    def test_by_command_line_and_age(self, lab, space, start):
        old, unlike = start("old.monitor"), start("unlike")
        rule = f"command: '{space}/\\w+\\.monitor', action: reap, max_age: "
        assert self.sweep(lab, f"{rule}1h").stdout == ""
        until(lambda: int(lab.run("node1", f"ps -o etimes= -p {old.pid}")) > 5)
        young = start("young.monitor")
        self.sweep(lab, f"{rule}5s")
        assert (old.heard, young.heard, unlike.heard) == (["TERM", "saved"], [], [])

    def test_a_report_sends_nothing_and_is_recorded_once(self, lab, start):
        helper = start("helper")
        before = len(lab.records("node1", "rule-helpers"))
        for _ in range(2):
            done = self.sweep(lab, "program: monitor, max_count: 0")
            assert (done.returncode, "1 process of ana over its limits" in done.stdout) == (1, True)
        (record,) = lab.records("node1", "rule-helpers")[before:]
        assert (leftover(record, helper)["fate"], helper.heard) == ("observed", [])
        with lab.policy("node1", "rules: {helpers: {program: monitor, max_count: 0}}"):
            assert [e["pid"] for e in lab.processes("node1") if e["rule"]] == [helper.pid]

    def test_on_a_node_that_only_observes_a_rule_only_reports(self, lab, start):
        helper = start("helper")
        observe = "mkdir -p /var/spool/torque/mom_priv; jobreaper install torque --observe"
        with lab.changed("node1", observe, "jobreaper uninstall torque"):
            assert self.sweep(lab, "program: monitor, max_count: 0, action: reap").returncode == 1
        assert helper.heard == []
        assert lab.log("node1")[-1]["event"] == "sweep_left_undone"

    def test_a_running_jobs_processes_count_only_if_the_rule_says_so(self, lab, space):
        job = Job(lab, space, f"{AS_ANA} listener {space}/helper --save 0 --name monitor &")
        helper = space.listener("helper").ready()
        rule = "program: monitor, max_count: 0, action: reap"
        self.sweep(lab, rule)
        assert helper.heard == []
        self.sweep(lab, f"{rule}, in_jobs: true")
        assert helper.heard == ["TERM", "saved"]
        space.proceed()
        assert job.process.wait(60) == 0


def test_install_turns_sweep_on_by_cron_until_nothing_is_wired(lab, space):
    lab.run(
        "node1",
        "mkdir -p /var/spool/torque/mom_priv; jobreaper install torque; jobreaper install ssh",
    )
    job = Job(lab, space, f"listener {space}/daemon --detach --save 0")
    job.lose()
    line = lab.run("node1", "tail -1 /etc/cron.d/jobreaper").split(None, 6)
    assert line[:6] == ["*/2", "*", "*", "*", "*", "root"]
    lab.run("node1", f"env -i sh -c {shlex.quote(line[6])}")
    assert space.listener("daemon").heard == ["TERM", "saved"]
    lab.run("node1", "jobreaper uninstall torque && test -e /etc/cron.d/jobreaper")
    lab.run("node1", "jobreaper uninstall ssh && test ! -e /etc/cron.d/jobreaper")


def test_under_systemd_it_is_a_timer(lab, space):
    """systemd only checks the units here; a script stands in for systemctl."""
    require(shutil.which("systemd-analyze"), "this needs systemd-analyze")
    lab.write("node2", "/usr/local/bin/systemctl", f"#!/bin/sh\necho $* >>{space}/calls\n", "755")
    lab.run("node2", "mkdir -p /run/systemd/system; jobreaper install ssh")
    units = "/etc/systemd/system/jobreaper-sweep.{service,timer}"
    assert "jobreaper-sweep" not in lab.run("node2", f"systemd-analyze verify {units} 2>&1")
    lab.run("node2", "test ! -e /etc/cron.d/jobreaper && jobreaper uninstall ssh")
    assert lab.call("node2", f"cat {units}").stdout == ""
    assert space.outside("calls").read_text().splitlines() == [
        "daemon-reload",
        "enable --now jobreaper-sweep.timer",
        "disable --now jobreaper-sweep.timer",
        "daemon-reload",
    ]


def test_what_a_stray_burns_is_added_up_and_its_reap_is_counted(lab, space):
    """Case D3."""

    def sweep():
        lab.call("node1", f"jobreaper sweep --metrics {space}/node.prom")
        series = space.outside("node.prom").read_text().splitlines()
        return int(dict(e.split() for e in series if "_total " in e and "#" not in e).popitem()[1])

    def burnt():
        sweep()
        uses = events(job.record(), "use")
        return sum(each["cpu_seconds"] for use in uses[-1:] for each in use["programs"])

    def used_by(pid):
        ticks = lab.run("node1", f"cut -d' ' -f14-17 /proc/{pid}/stat").split()
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    with lab.policy("node1", "mode: observe"):
        job = Job(lab, space, "setsid sh -c 'while :; do :; done' >/dev/null 2>&1 &")
        space.proceed()
        assert job.process.wait(60) == 0
    try:
        (stray,) = job.record()["leftovers"]
        until(lambda: used_by(stray["pid"]) > stray["cpu_seconds"] + 0.5)
        assert 0.49 < burnt() <= used_by(stray["pid"]) - stray["cpu_seconds"] + 0.01
        before = sweep()
    finally:
        lab.run("node1", f"jobreaper reap {job.label}")
    assert job.record()["leftovers"][0]["cpu_rate"] > 0
    assert [sweep(), sweep()] == [before + 1] * 2
    assert [each["group"] for each in events(job.record(), "owner")] == ["root"]
    assert "GB HOURS" in lab.run("node1", f"jobreaper show {job.label}")


def test_a_pattern_that_backtracks_holds_up_nothing_and_signals_nothing(lab, space):
    slow = f"{'a' * 60}!"
    capped = "ulimit -v 400000 -t 10; exec jobreaper"
    policy = (
        "rules: {odd: {command: '(a+)+$', program: helper, max_count: 0, action: reap}}\n"
        "spare: {even: {command: '(a+)+$', program: daemon, max_age: 1h}}"
    )
    lab.run("ana@node1", f"listener {space}/{slow} --name helper --detach")
    lab.run("ben@node1", f"listener --name helper --detach --save 0 {space}/aaa")
    script = space.script(
        "job",
        f"listener {space}/{slow}2 --name daemon --detach\n"
        f"listener {space}/stray --name daemon --detach --save 0",
    )
    undecided, matched, spared, stray = map(space.listener, (slow, "aaa", f"{slow}2", "stray"))
    with lab.policy("node1", policy):
        pid = lab.run("node1", f"echo $$; {capped} run {script}")
        listed, swept = (lab.call("node1", f"{capped} {each}") for each in ("ps", "sweep"))
    told = leftover(lab.records("node1", f"run-{pid}")[-1], spared)
    assert (told["fate"], "took too long" in told["reason"]) == ("spared", True)
    assert (listed.returncode, "'(a+)+$' takes too long" in listed.stderr) == (0, True)
    assert (swept.returncode, "'(a+)+$' takes too long" in swept.stdout) == (1, True)
    assert (undecided.heard, spared.heard, matched.alive, stray.alive) == ([], [], False, False)
    lab.run("node1", f"kill -KILL {undecided.pid}; jobreaper sweep")
    assert not spared.alive
