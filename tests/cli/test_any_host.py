"""`why`, `show` and `list` on a host that has no record of the job."""

import json
import os
import subprocess
import sys
import time

import pytest

from jobreaper import archive, config
from jobreaper.cluster import calls, records
from jobreaper.errors import Failure
from jobreaper.kernel import proc
from jobreaper.model import Job
from jobreaper.schedulers import base, commands
from jobreaper.spool import append, entries, home_copies, reading
from jobreaper.why import accounting, on_node
from tests.support import REPOSITORY

ANA, BEN = 1001, 1002
NOON = 1_700_000_000
STRAY = {
    **dict.fromkeys(("pid", "start", "ppid", "rss_bytes", "cpu_seconds", "seconds"), 1),
    "uid": ANA,
    "name": "worker",
    "command": "worker -d",
    "state": "S",
    "evidence": ["tag"],
    "detached": True,
    "fate": "ended",
    "reason": "",
    "signal": "TERM",
}


class Cluster:
    """Real spools, a home and an archive. The nodes answer in this process, and not by ssh."""

    def __init__(self, folder, mocker):
        self.folder, self.down, self.called, self.accounted = folder, set(), [], None
        self.here = proc.node_name()
        self._mocker = mocker
        self.policy_file = folder / "jobreaper.yaml"
        self.policy_file.write_text(f"spool: {folder / self.here}\narchive: {folder}/archive.db\n")
        self.policy_file.chmod(0o644)
        (folder / "home").mkdir()
        mocker.patch.dict(os.environ, HOME=str(folder / "home"))
        policy = config.load(str(self.policy_file))
        mocker.patch.object(config, "load", lambda path=None: self.policy)
        self.policy = policy
        self.listed = mocker.patch("jobreaper.cluster.listed_nodes._names")
        self.listed.return_value = [f"n{number}" for number in range(1, 10)]
        mocker.patch.object(calls, "ask_over_ssh", self._ask)
        mocker.patch.object(accounting, "look_up", lambda label, briefly=False: self._look_up())
        mocker.patch.object(accounting, "latest_failure", lambda uid: self._look_up())
        mocker.patch("jobreaper.cli.common.jobs", lambda label: {label: label})

    def log_in(self, uid):
        self._mocker.patch("os.geteuid", lambda: uid)

    def run(self, job_id, nodes, status=0, *, at=0, on=None, stray=False, uid=ANA, **fields):
        """Writes the record of one of a job's nodes. With no status it still runs.

        `stray` is True for one that was reaped, or else its fate.
        """
        node = on or nodes[0]
        fields = {"scheduler": "batch", "owner": f"u{uid}", "label": job_id, **fields}
        job = Job(id=job_id, uid=uid, boot_id="b", start=0, attempt=f"a{at}", node=node, **fields)
        header = {"format": 1, "job": {name: getattr(job, name) for name in append.JOB_FIELDS}}
        start = {"mode": "enforce", "nodes": nodes, "first_node": node == nodes[0], "tree": []}
        start.update(tracking=entries.tracking(job), supervisors=[], forwarding=[])
        events = [(0, "record", header), (0, "start", start)]
        if stray:
            fate = "ended" if stray is True else stray
            fates = {"ended": 0, "stuck": 0, "spared": 0, "observed": 0, fate: 1}
            events += [
                (59, "leftover", {**STRAY, "fate": fate}),
                (59, "reaped", {"fates": fates, "omitted": 0, "unread": []}),
            ]
        if status is not None:
            events.append((60, "end", {"how": "exited", "exit_status": status}))
        path = self.folder / node / append.record_name(job)
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = ({"event": k, "time": NOON + at + t, "uptime": at + t, **f} for t, k, f in events)
        path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        with (self.folder / node / "index").open("a") as index:
            index.write(f"{uid} {append.record_name(job)}\n")
        return reading.read(str(path))

    def fail(self, *arguments, **options):
        """As `run`, with the copy in the home."""
        home_copies.write(append.home_spool(), self.run(*arguments, **options))

    def collect(self, *nodes):
        with archive.opened(self.policy._replace(archive_expire_after=1e10), to_write=True) as db:
            from jobreaper.archive import storing

            for node in nodes:
                storing.load(db, str(self.folder / node))

    def schedule(self, job_id, nodes, *, at=0):
        """The scheduler's word on ana's job, which waits if it has no nodes."""
        job = base.Accounted("batch", job_id, ANA, f"u{ANA}", "", base.WAITING)
        ran = {"state": base.OVER, "started": NOON + at, "ended": NOON + at + 60}
        ran.update(nodes=tuple(nodes), answer=base.Answer("node-failure", "Its node died."))
        self.accounted = job._replace(**ran) if nodes else job

    def _look_up(self):
        if isinstance(self.accounted, Exception):
            raise self.accounted
        return self.accounted

    def _ask(self, requests, connect, work, settings=None, limit=0):
        answers = calls.Answers({}, {})
        for node, request in requests.items():
            self.called.append(node)
            if node in self.down:
                answers.unreached[node] = "No route to host"
                continue
            (self.folder / node).mkdir(exist_ok=True)
            answer = {"records": records.answer, "why": on_node.answer}[request["verb"]]
            reply = answer({**request, "spool": str(self.folder / node)})
            answers.replies[node] = json.loads(json.dumps(reply))
        return answers


@pytest.fixture
def cluster(call, tmp_path, mocker):
    return Cluster(tmp_path, mocker)


@pytest.fixture
def ask(call):
    def as_json(*arguments):
        status, output, errors = call(*arguments, "--json")
        assert status == 0, errors
        return json.loads(output)

    return as_json


def gist(answer):
    return answer["source"], answer["node"], answer["exit_status"]


def test_an_owner_gets_one_story_from_her_home_and_tries_no_ssh(cluster, call, ask):
    nodes = ["n1", "n2", "n3"]
    cluster.fail("7", nodes, 3)
    for node in nodes[1:]:
        cluster.fail("7", nodes, on=node, stray=True)
    cluster.schedule("7", nodes)
    cluster.log_in(ANA)
    assert gist(ask("why", "7")) == ("home", "n1", 3)
    told = call("why", "7")[1]
    assert "n[2-3]: 1 reaped (worker)" in told and told.endswith("copies in ~/.jobreaper.\n")
    assert [(each["node"], each["source"]) for each in ask("show", "7")] == [
        (n, "home") for n in nodes
    ]
    assert "on n[2-3]" in call("show", "7")[1]
    assert len(ask("list")) == 3 and ask("list", "--local") == [] and cluster.called == []


def test_why_with_no_job_explains_her_failure_that_ended_last(cluster, call, ask):
    cluster.log_in(ANA)
    assert call("why")[0] == 1
    cluster.fail("9", ["n1"], 2, at=100)
    cluster.fail("8", ["n1"], 3, at=200)
    cluster.fail("10", ["n1"], 0, at=300, stray=True)
    assert (ask("why")["job"], ask("why")["source"]) == ("8", "home")
    cluster.run("11", [cluster.here], 4, at=400)
    assert (ask("why")["job"], ask("why")["source"]) == ("11", "spool")
    for job_id, at, source in (("11", 401, "spool"), ("5", 0, "spool"), ("12", 500, "scheduler")):
        cluster.schedule(job_id, ["n1"], at=at)
        assert ask("why")["source"] == source
    cluster.log_in(0)
    assert call("why")[0] == 2


@pytest.mark.parametrize("uid", [0, BEN])
def test_nobody_else_reads_her_copies_and_root_does_not_believe_them(cluster, call, uid):
    cluster.fail("7", ["n1"], 3)
    cluster.log_in(uid)
    for command in ("why", "show"):
        status, output, errors = call(command, "7")
        assert (status, output, "no record of job 7" in errors) == (1, "", True)
    assert call("list")[1] == "No records.\n"


def test_a_user_hears_nothing_of_anothers_job_from_the_archive_or_the_scheduler(cluster, call):
    cluster.run("7", ["n1"], 3)
    cluster.collect("n1")
    cluster.schedule("7", ["n1"])
    cluster.log_in(BEN)
    assert [call(command, "7")[:2] for command in ("why", "show")] == [(1, "")] * 2
    assert call("list")[1] == "No records.\n"


def test_the_archive_answers_for_nodes_that_are_gone(cluster, call, ask):
    cluster.run("7", ["n1", "n2"], 3)
    cluster.run("7", ["n1", "n2"], on="n2", stray=True)
    cluster.collect("n1", "n2")
    cluster.schedule("7", ["n1", "n2"])
    cluster.log_in(0)
    answer = ask("why", "7")
    assert gist(answer) == ("archive", "n1", 3)
    assert answer["other_nodes"] == {"n2": "1 reaped (worker)"}
    assert f"From the archive {cluster.policy.archive}." in call("show", "7")[1]
    assert cluster.called == []


def test_with_no_archive_the_nodes_are_asked_that_the_scheduler_and_the_record_name(cluster, ask):
    cluster.run("7", ["n1", "n2"], 3)
    cluster.run("7", ["n1", "n2"], on="n2", stray=True)
    cluster.schedule("7", ["n1"])
    cluster.log_in(0)
    assert [(r["node"], r["source"]) for r in ask("show", "7")] == [("n1", "node"), ("n2", "node")]
    assert cluster.called == ["n1", "n2"] and not os.path.exists(cluster.policy.archive)
    assert gist(ask("why", "7")) == ("node", "n1", 3)
    assert list(ask("why", "7", "-w", "n[1-2]")["other_nodes"]) == ["n2"]


@pytest.mark.parametrize("command", ["why", "show"])
def test_root_calls_only_hosts_that_the_scheduler_lists(cluster, call, command):
    cluster.schedule("7", ["evil", "n1.evil.example", "n2", "a[\x1b"])
    cluster.log_in(0)
    errors = call(command, "7")[2]
    assert cluster.called == ["n1", "n2"]
    assert "evil" in errors and "not called" in errors and "\x1b" not in errors
    cluster.called.clear()
    cluster.listed.side_effect = Failure("no server")
    assert "(no server)" in call(command, "7")[2] and cluster.called == []


def test_a_job_archived_as_running_does_not_hide_its_end(cluster, call, ask):
    cluster.run("7", ["n1"], None)
    cluster.collect("n1")
    cluster.run("7", ["n1"], 3)
    cluster.log_in(0)
    assert gist(ask("why", "7")) == ("node", "n1", 3)
    assert [each["state"] for each in ask("show", "7")] == ["ended"]
    cluster.down.add("n1")
    _, output, errors = call("why", "7")
    assert "when its record was last collected" in output and "n1: No route to host" in errors
    assert call("show", "7")[0] == 1
    cluster.schedule("7", ["n1"])
    assert ask("why", "7")["source"] == "scheduler"


def test_an_id_that_has_come_again_gives_the_latest_job(cluster, call, ask):
    cluster.run("7", ["n1", "n3"], 3, uid=BEN, task="1")
    cluster.run("7", ["n1", "n3"], 3, uid=BEN, task="2")
    cluster.run("7", ["n1", "n3"], on="n3", stray=True, at=500)
    cluster.run("7", ["n2"], 4, at=1000)
    cluster.collect("n1", "n2", "n3")
    cluster.log_in(0)
    assert gist(answer := ask("why", "7")) == ("archive", "n2", 4) and answer["other_nodes"] == {}
    assert BEN not in [each["uid"] for each in ask("show", "7")]
    assert len(ask("show", "7", "--all")) == 4
    cluster.run("7", ["n4"], 5, at=2000)
    cluster.schedule("7", ["n4"], at=2000)
    assert gist(ask("why", "7")) == ("node", "n4", 5)


def test_an_id_that_comes_again_at_once_is_not_answered_by_this_nodes_record(
    cluster, call, ask, mocker
):
    mocker.patch("time.time", lambda: NOON + 200)
    mocker.patch.dict(base.REGISTERED, batch=base.REGISTERED["slurm"])
    mocker.patch.object(on_node, "_schedulers_view", lambda record: [])
    cluster.run("7", [cluster.here], 3)
    cluster.log_in(0)
    cluster.schedule("7", [cluster.here], at=3)  # the server's clock is ahead
    assert gist(ask("why", "7")) == ("spool", cluster.here, 3)
    cluster.schedule("7", ["n2"], at=61)
    assert ask("why", "7")["source"] == "scheduler"
    assert "--all shows 1 earlier record" in call("show", "7")[2]
    cluster.run("7", ["n2"], 4, at=61)
    assert gist(ask("why", "7")) == ("node", "n2", 4)


def test_her_older_copy_does_not_pass_for_a_later_run_that_left_none(cluster, call, ask):
    cluster.fail("7", ["n1"], 3)
    cluster.schedule("7", ["n2"], at=1000)
    cluster.log_in(ANA)
    answer = ask("why", "7")
    assert (answer["source"], answer["node"]) == ("scheduler", "n2")
    assert "earlier run under this id began on n1" in answer["evidence"][-1]
    status, _, errors = call("show", "7")
    assert (status, "--all shows 1 earlier record" in errors) == (1, True)
    cluster.schedule("7", [])
    assert ask("why", "7")["state"] == "waiting"


def test_a_leak_on_another_node_goes_with_the_schedulers_word_on_the_end(cluster, call, ask):
    cluster.fail("7", ["n1", "n2"], on="n2", stray=True)
    cluster.schedule("7", ["n1", "n2"])
    cluster.log_in(ANA)
    answer = ask("why", "7")
    assert (answer["source"], answer["other_nodes"]) == ("scheduler", {"n2": "1 reaped (worker)"})
    assert "worker -d" in call("show", "7")[1]


def test_an_attempt_that_runs_on_another_node_leaves_the_one_before_to_explain(cluster, ask):
    first = cluster.run("7", ["n1"], 0)
    order = {"event": "order", "time": NOON + 59, "uptime": 59, "cause": "requeued"}
    with open(first.path, "a") as file:
        file.write(json.dumps({**order, "text": "It was requeued.", "advice": ""}))
    cluster.run("7", ["n2"], None, at=100)
    cluster.log_in(0)
    answer = ask("why", "7", "-w", "n[1-2]")
    assert (answer["cause"], "running again" in answer["evidence"][-1]) == ("requeued", True)


def test_a_broken_archive_and_a_silent_scheduler_are_named(cluster, call):
    (cluster.folder / "archive.db").write_text("no database" * 100)
    cluster.accounted = Failure("qstat got no answer")
    cluster.log_in(0)
    status, _, errors = call("why", "7")
    assert (status, "archive.db" in errors, "qstat got no answer" in errors) == (1, True, True)


def test_list_merges_the_archive_with_this_hosts_newer_records(cluster, call, ask):
    cluster.run("1", ["n1"], 1)
    cluster.run("2", [cluster.here], None, at=10)
    cluster.run("3", ["n1"], 3, at=20, uid=BEN)
    cluster.collect("n1", cluster.here)
    cluster.run("2", [cluster.here], 2, at=10)
    cluster.log_in(0)
    assert [each["exit_status"] for each in ask("list")] == [3, 2, 1]
    assert [each["job"] for each in ask("list", "-u", f"u{ANA}", "--node", "n1")] == ["1"]
    assert [each["job"] for each in ask("list", "--local")] == ["2"]
    assert "archive.db" in call("list")[1].splitlines()[-1]


def test_what_enforcing_would_end_takes_in_the_archive(cluster, call, ask):
    cluster.run("1", ["n1"], stray="observed")
    cluster.run("2", [cluster.here], stray="observed", at=10)
    cluster.run("3", ["n1"], stray=True, at=20)
    cluster.collect("n1", cluster.here)
    cluster.log_in(0)
    [kind] = ask("list", "--would-end")
    assert (kind["processes"], set(kind["nodes"])) == (2, {"n1", cluster.here})
    assert [each["nodes"] for each in ask("list", "--would-end", "--local")] == [[cluster.here]]
    assert "archive.db" in call("list", "--would-end")[1].splitlines()[-1]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root reads an archive")
@pytest.mark.parametrize("command", ["why 7", "show 7", "list"])
def test_a_node_with_its_own_record_loads_nothing_for_other_hosts(cluster, command):
    cluster.run("7", [cluster.here], 3, at=int(time.time()) - NOON, scheduler="sge", name="job")
    spool = cluster.folder / cluster.here
    cluster.policy_file.write_text(f"spool: {spool}\narchive: postgresql:///a?host={spool}\n")
    code = "import sys; from jobreaper.cli.main import main; main(); print(*sys.modules)"
    arguments = [sys.executable, "-c", code, *command.split(), "--policy", cluster.policy_file]
    done = subprocess.run(
        arguments, env={"PYTHONPATH": REPOSITORY / "lib"}, capture_output=True, text=True
    )
    assert (done.stderr, f"u{ANA}" in done.stdout) == ("", True)
    assert not {"sqlalchemy", "ClusterShell"} & set(done.stdout.split())


def test_an_array_with_no_task_exits_1_from_nodes_as_in_the_earlier_release(cluster, call):
    for task in "12":
        cluster.run("7", ["n1"], 3, task=task)
    cluster.log_in(0)
    status, _, errors = call("why", "7", "-w", "n1")
    assert (status, "is an array" in errors) == (1, True)
    assert call("why", "7", "--spool", str(cluster.folder / "n1"))[0] == 2


def test_an_old_record_on_this_node_does_not_pass_for_a_later_job(cluster, call, ask, mocker):
    cluster.run("7", [cluster.here], 3, uid=BEN, scheduler="sge", name="old")
    cluster.log_in(0)
    mocker.patch("time.time", lambda: NOON + 3 * 86400)
    assert gist(ask("why", "7")) == ("spool", cluster.here, 3) and cluster.called == []
    cluster.run("7", ["n2"], 4, at=2 * 86400)
    cluster.schedule("7", ["n2"], at=2 * 86400)
    assert gist(ask("why", "7")) == ("node", "n2", 4)
    assert [each["uid"] for each in ask("show", "7")] == [ANA]
    assert gist(ask("why", "7", "--local")) == ("spool", cluster.here, 3)


def test_her_copy_comes_with_a_warning_if_the_scheduler_cannot_rule_out_a_later_run(cluster, ask):
    cluster.fail("7", ["n1"], 3)
    cluster.log_in(ANA)
    assert "later run" not in str(ask("why", "7")["evidence"])
    cluster.accounted = Failure("squeue got no answer")
    assert "later run" in ask("why", "7")["evidence"][-1]


def test_a_failed_command_is_named_without_its_format():
    with pytest.raises(Failure, match=r"^false -nXp: $"):
        commands.run("false", "-nXp", "--delimiter=|5f3a|")
