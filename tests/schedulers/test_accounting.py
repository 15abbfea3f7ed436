"""The schedulers' word on jobs with no record, from what real daemons have printed."""

import json
import re
import time
from pathlib import Path

import pytest

from jobreaper.cluster import calls
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure, UsageError
from jobreaper.reap import whole_job
from jobreaper.schedulers import base, commands, inquiry
from jobreaper.schedulers.slurm import adapter as slurm_adapter
from jobreaper.schedulers.slurm import server as slurm_server
from jobreaper.schedulers.torque import mom
from jobreaper.spool import reading
from jobreaper.why import accounting

SAMPLES = {each.name: each.read_text() for each in (Path(__file__).parent / "accounting").iterdir()}
ANA, BEN = 2001, 2002
ODD_NAME = "a|b\n1|1|2001|TIMEOUT"


@pytest.fixture(autouse=True)
def said(mocker, tmp_path):
    """By program: its output, an error, or a function of its arguments."""
    replies = {}

    def run(program, *arguments, **options):
        reply = replies.get(program, "")
        if isinstance(reply, Exception):
            raise reply
        return reply(arguments) if callable(reply) else reply

    mocker.patch.object(commands, "run", run)
    mocker.patch.object(commands, "beside", lambda own, program: program)
    mocker.patch.object(commands, "environment", lambda: {"SGE_ROOT": str(tmp_path)})
    mocker.patch.object(inquiry, "uid_of", lambda name: {"ana": ANA, "root": 0}.get(name, -1))
    mocker.patch.object(inquiry, "name_of", {ANA: "ana", BEN: "ben", 0: "root"}.get)
    mocker.patch.object(slurm_server, "FIELD_END", "|sep|")
    mocker.patch.object(slurm_adapter, "local_conf", lambda: None)
    mocker.patch.object(mom, "homes", lambda: [str(tmp_path)])
    return replies


def find(scheduler, label):
    job_id, task = reading.split_label(label)
    return base.REGISTERED[scheduler].accounting().find(label, job_id, task or "", 30)


def latest_failure(scheduler, uid=ANA, since=1):
    job = base.REGISTERED[scheduler].accounting().latest_failure(uid, since, 30)
    return job and job.label


def outcome(job):
    return (job.answer.cause, job.answer.exit_status) if job.state == base.OVER else job.state


# Slurm


@pytest.mark.parametrize(
    ("label", "by_squeue", "by_sacct"),
    [
        ("1", ("exit", 0), ("exit", 0)),
        ("2", ("exit", 3), ("exit", None)),  # sacct lists 3 and 131 alike
        ("3", ("unknown", 137), ("unknown", None)),  # exit 137
        ("4", ("signal", 139), ("signal", 139)),
        ("5", ("unknown", 137), ("unknown", 137)),  # kill -KILL $$
        ("6", ("deleted", 143), ("deleted", None)),
        ("9", base.LIVE, base.LIVE),
        ("10", base.WAITING, ("requeued", None)),
        ("11_1", ("exit", 1), ("exit", None)),
        ("12", ("exit", 1), ("exit", None)),  # that task's own number
    ],
)
def test_slurm_ends(said, label, by_squeue, by_sacct):
    said.update(squeue=SAMPLES["squeue"], sacct=SAMPLES["sacct"])
    assert outcome(find("slurm", label)) == by_squeue
    said["squeue"] = Failure("squeue: Invalid job id specified")
    job = find("slurm", label)
    assert (outcome(job), job.uid, job.nodes[0], job.doubt) == (by_sacct, ANA, "node1", "")


def test_slurm_keeps_a_name_as_text_and_gives_both_statuses(said):
    said["sacct"] = SAMPLES["sacct"]
    job = find("slurm", "2")
    assert (job.name, "status 3 or 131" in job.answer.text) == (ODD_NAME, True)


@pytest.mark.parametrize("program", ["squeue", "sacct"])
def test_for_reap_a_tasks_name_cannot_stand_as_another_tasks_row(said, program):
    name = "x\n9|7_2|2002|ben|p|COMPLETED|Unknown|node9|x"
    rows = [
        ("8", "7_1", "2001", "ana", "p", "COMPLETED", "Unknown", "node1", name),
        ("9", "7_2", "2001", "ana", "p", "RUNNING", "Unknown", "node2", "a|b\nc"),
    ]

    def reply(arguments):
        end = "|sep|" if "|sep|" in "".join(arguments) else ""
        heading = [("JOBID", *"12345678")] * (program == "squeue")
        return "".join(f"{(end or '|').join(row)}{end}\n" for row in (*heading, *rows))

    said.update({"squeue": Failure("Invalid job id specified"), program: reply})
    assert slurm_server.find("7_2") == rows[1]
    assert slurm_server.find("7_1") == rows[0]


@pytest.mark.parametrize("program", ["squeue", "sacct"])
def test_slurms_status_may_be_a_task_prologs_unless_it_is_0(said, program):
    said[program] = SAMPLES[program]
    assert find("slurm", "2").answer.text.startswith("Its script, or a TaskProlog before it, ")
    assert find("slurm", "1").answer.text == "It exited with status 0."


def test_slurm_names_who_cancelled_and_the_scripts_node_first(said):
    said["squeue"] = lambda words: "node2\n" if "BatchHost:" in words else SAMPLES["squeue"]
    assert find("slurm", "6").nodes == ("node2", "node1")
    said["sacct"] = lambda words: "node2\n" if "6.batch" in words else SAMPLES["sacct"]
    job = find("slurm", "6")
    assert (job.nodes, job.answer.cancelled_by) == (("node2", "node1"), "ana")


def test_slurm_jobs_that_have_not_run(said):
    said["squeue"] = SAMPLES["squeue"]
    assert (outcome(find("slurm", "8_3")), find("slurm", "7").nodes) == (base.WAITING, ())
    for array in ("8", "11"):
        with pytest.raises(UsageError, match=f"such as {array}_"):
            find("slurm", array)


def test_slurms_latest_job_of_an_id_wins(said):
    earlier = SAMPLES["sacct"].replace("2026-", "2025-").replace("2001", "2002")
    for text in (earlier + SAMPLES["sacct"], SAMPLES["sacct"] + earlier):
        said["sacct"] = text
        assert find("slurm", "4").uid == ANA


def test_slurm_with_no_accounting_cannot_say_that_a_job_never_was(said):
    assert find("slurm", "99") is None
    said.update(squeue=SAMPLES["squeue"], sacct=Failure("Slurm accounting storage is disabled"))
    assert latest_failure("slurm") == "6"
    with pytest.raises(Failure, match="storage is disabled"):
        find("slurm", "99")


def test_slurms_latest_failure_is_her_own_and_recent(said):
    said["sacct"] = SAMPLES["sacct"]
    assert latest_failure("slurm") == "6"
    assert latest_failure("slurm", BEN) is latest_failure("slurm", since=1900000000) is None


# Grid Engine


@pytest.fixture
def cell(said, tmp_path):
    said["qstat"] = SAMPLES["sge-qstat.xml"]
    (common := tmp_path / "default/common").mkdir(parents=True)
    (common / "act_qmaster").write_text("node1\n")
    (common / "accounting").write_text(SAMPLES["sge-accounting"])
    return common


@pytest.mark.parametrize(
    ("label", "expected", "nodes"),
    [
        ("1", ("exit", 0), "node1"),
        ("2", ("unknown", 137), "node2"),  # exit 137
        ("3", ("signal", 139), "node1"),
        ("4", ("unknown", 137), "node2"),  # kill -KILL $$, which is accounted like qdel
        ("5", base.LIVE, "node1"),
        ("6", ("time-limit", None), "node2"),
        ("7.2", ("exit", 2), "node1"),
        ("8", ("exit", 4), "node2 node1"),
        ("9", ("unknown", 139), "node2"),  # exit 139
        ("11", ("unknown", 138), "node2"),  # s_rt
        ("12", ("unknown", None), "node1"),  # no output file
        ("13.3", base.WAITING, ""),
        ("14", base.LIVE, "node2 node1"),
    ],
)
def test_grid_engine_ends(cell, label, expected, nodes):
    job = find("sge", label)
    assert (job.label, job.uid, outcome(job), " ".join(job.nodes)) == (label, ANA, expected, nodes)


def test_a_package_that_nobody_has_set_up_is_no_scheduler(cell):
    (cell / "act_qmaster").write_text("\n")
    with pytest.raises(commands.NotInstalled):
        find("sge", "1")


def test_grid_engine_labels_of_no_job(cell):
    assert [find("sge", label) for label in ("99", "7.3", "13.2", "7[1]", "7_1")] == [None] * 5
    for label in ("7", "13", "1.2"):
        with pytest.raises(UsageError, match="array"):
            find("sge", label)


@pytest.mark.parametrize(("after_end", "cause"), [(0, "deleted"), (2, "unknown"), (-60, "unknown")])
def test_a_qdel_counts_only_during_the_run(cell, after_end, cause):
    stamp = time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(1798688529 + after_end))
    (cell / "bootstrap").write_text(f"qmaster_spool_dir {cell}\n")
    (cell / "messages").write_text(f"{stamp}|w|a|I|ben has registered the job 4 for deletion\n")
    assert find("sge", "4").answer.cause == cause


def test_the_latest_job_of_an_id_is_found_without_reading_a_large_file(cell):
    with open(cell / "accounting", "w") as file:
        file.write(SAMPLES["sge-accounting"].replace("ana", "ben"))
        file.seek(1 << 40)  # a hole
        file.write("\n" + SAMPLES["sge-accounting"])
    assert (find("sge", "3").user, latest_failure("sge")) == ("ana", "11")
    with pytest.raises(Failure, match="too large to be searched in time"):
        base.REGISTERED["sge"].accounting().find("99", "99", "", 0.1)


def test_a_parallel_job_is_found_without_reading_a_large_file(cell):
    with open(cell / "accounting", "w") as file:
        file.seek(1 << 40)
        file.write("\n" + SAMPLES["sge-accounting"])
    job = base.REGISTERED["sge"].accounting().find("8", "8", "", 0.5)
    assert job.nodes == ("node2", "node1")


def test_grid_engines_latest_failure_is_her_own_and_recent(cell):
    assert latest_failure("sge", BEN) is latest_failure("sge", since=1900000000) is None


def test_qacct_serves_where_there_is_no_file(cell, said):
    (cell / "accounting").unlink()
    said["qacct"] = SAMPLES["qacct"]
    assert (outcome(job := find("sge", "8")), job.nodes) == (("exit", 4), ("node2",))
    assert (outcome(find("sge", "6")), latest_failure("sge")) == (("time-limit", None), "6")
    said["qacct"] = Failure("qacct -j 8: no jobs running since startup")
    with pytest.raises(Failure, match="this host has no"):
        find("sge", "8")


def test_the_accounting_answers_while_the_qmaster_is_down(cell, said):
    said["qstat"] = Failure("qstat: no qmaster")
    assert (outcome(job := find("sge", "1")), job.doubt) == (("exit", 0), "qstat: no qmaster")


@pytest.mark.parametrize("block", [200, 333, 1 << 20])
def test_entries_are_whole_wherever_a_block_ends(tmp_path, mocker, block):
    mocker.patch.object(inquiry, "_BLOCK_BYTES", block)
    lines = [f"{number} {'x' * (number % 150)}" for number in range(1, 400)]
    (path := tmp_path / "file").write_text("\n".join([*lines, "7 half-written"]))
    found = inquiry.entries_from_end(str(path), "7 ", time.monotonic() + 30)
    assert list(found) == [line for line in reversed(lines) if "7 " in line]


# Torque


def torque_qstat(words):
    jobs = re.findall(r"(?s)<Job>.*?</Job>", SAMPLES["torque-qstat.xml"])
    wanted = words[-1].replace("[]", "[1]")
    own = [job for job in jobs if wanted == "-t" or f"<Job_Id>{wanted}." in job]
    return f"<?xml version='1.0'?>\n<Data>{''.join(own)}</Data>" if own else ""


@pytest.fixture
def torque_files(tmp_path):
    def put(text=SAMPLES["torque-accounting"], day="20261231"):
        (folder := tmp_path / "server_priv/accounting").mkdir(parents=True, exist_ok=True)
        (folder / day).write_text(text)

    return put


@pytest.mark.parametrize(
    ("label", "by_qstat", "with_files"),
    [
        ("0", ("unknown", 0), ("unknown", 0)),
        ("1.node1", ("unknown", 3), ("exit", 3)),  # its account imitates other fields
        ("2", ("unknown", 137), ("unknown", 137)),
        ("4", ("time-limit", -11), ("time-limit", -11)),
        ("5[2]", ("unknown", 2), ("exit", 2)),
    ],
)
def test_torque_ends(said, torque_files, label, by_qstat, with_files):
    said["qstat"] = torque_qstat
    assert outcome(find("torque", label)) == by_qstat
    torque_files()
    assert outcome(listed := find("torque", label)) == with_files
    said["qstat"] = ""
    assert (find("torque", label), listed.uid) == (listed, ANA)


def test_torque_jobs_that_are_not_over_or_never_ran(said, torque_files):
    said["qstat"] = torque_qstat
    torque_files()
    assert (find("torque", "3").nodes, find("torque", "3").running) == (("node2", "node1"), True)
    assert (outcome(find("torque", "6")), find("torque", "1").name) == (base.WAITING, "a<b&c;d=e")
    assert find("torque", "7").answer.cancelled_by == "ana"
    assert [find("torque", label) for label in ("99", "1.other", "1.2")] == [None] * 3
    for array in ("5", "5[]"):
        with pytest.raises(UsageError, match="array"):
            find("torque", array)


def test_an_earlier_job_of_that_id_tells_nothing_of_torques_latest(torque_files):
    deleted = "12/30/2026 03:42:18;D;1.node1;requestor=ben@login\n"
    torque_files(SAMPLES["torque-accounting"].replace(";4.", ";6.") + deleted, "20261230")
    torque_files()
    assert (outcome(find("torque", "1")), find("torque", "6")) == (("exit", 3), None)


def torque_past_job(label):
    return base.REGISTERED["torque"].history().look_up(label, label, "")


@pytest.mark.parametrize("kinds", ["E", "QSE"])
@pytest.mark.parametrize("day", ["20261231", "20270101"])
@pytest.mark.parametrize(("user", "host"), [("root", "node1"), ("ana", "node2")])
def test_reap_refuses_torques_entries_that_conflict(torque_files, mocker, kinds, day, user, host):
    mocker.patch("jobreaper.kernel.accounts.uid_of", inquiry.uid_of)
    torque_files()
    assert [torque_past_job(each).places for each in "12"] == [("node1",)] * 2
    stamp = "12/31/2026 04:00:00"
    typed = "".join(f"\n{stamp};{k};2.node1;user={user} exec_host={host}/2 " for k in kinds)
    bens = f"{stamp};S;50.node1;user=ben group=ben account=x{typed}\n{stamp};S;50.node1; \n"
    torque_files(SAMPLES["torque-accounting"] * (day == "20261231") + bens, day)
    with pytest.raises(Failure, match="disagree"):
        torque_past_job("2")


def test_reap_refuses_an_entry_of_torques_that_names_its_hosts_twice(torque_files):
    torque_files(SAMPLES["torque-accounting"].replace("neednodes=1", "x=y exec_host=node2/0"))
    with pytest.raises(Failure, match="disagree"):
        torque_past_job("2")


@pytest.mark.parametrize("dry_run", [False, True])
def test_reap_calls_no_host_that_torque_does_not_list(said, torque_files, mocker, dry_run):
    hosts = "exec_host=node2.evil.example/0+evil/0+node3/"
    torque_files(SAMPLES["torque-accounting"].replace("exec_host=node1/", hosts))
    mocker.patch("os.geteuid", lambda: 0)
    mocker.patch("jobreaper.kernel.accounts.uid_of", inquiry.uid_of)
    mocker.patch.object(base, "every", lambda: [base.REGISTERED["torque"]])
    mocker.patch.object(whole_job, "_records", lambda order, policy: [])
    ask = mocker.patch.object(calls, "ask", side_effect=lambda *_: calls.Answers({}, {}))

    def called_and_refused(*nodes):
        _, answers = whole_job.reap(whole_job.Order("2", nodes, dry_run=dry_run), Policy())
        return list(ask.call_args[0][0]), list(answers.unreached)

    said["pbsnodes"] = "<Data><Node><name>node2</name></Node><Node><name>node3</name></Node></Data>"
    assert called_and_refused() == (["node2", "node3"], ["evil"])
    said["pbsnodes"] = Failure("pbsnodes: no server")
    assert called_and_refused() == ([], ["node2.evil.example", "evil", "node3"])
    assert called_and_refused("node9") == (["node9"], [])


def test_torques_latest_failure(said, torque_files):
    with pytest.raises(Failure, match="not on this host"):
        latest_failure("torque")
    said["qstat"] = torque_qstat
    assert latest_failure("torque") == "4.node1"
    said["qstat"] = "<?xml version='1.0'?>\n<Data></Data>"
    torque_files()
    assert (latest_failure("torque"), latest_failure("torque", BEN)) == ("4.node1", None)


# HTCondor


def condor_history(words):
    ads = json.loads(SAMPLES["condor_history.json"])
    return json.dumps([ad for ad in ads if {f"{ad['ClusterId']}.0", "-constraint"} & set(words)])


def test_htcondor_lists_the_hosts_of_its_slots(said):
    said["condor_status"] = "slot1@node1\nslot1_1@node1\nnode2\n"
    assert set(base.REGISTERED["htcondor"].node_names()) == {"node1", "node2"}


def test_htcondor_ends(said):
    said["condor_history"] = condor_history
    jobs = [find("htcondor", label) for label in ("1", "2.0", "3", "4.0")]
    expected = [("exit", 3), ("signal", None), ("deleted", None), ("exit", 0)]
    assert (list(map(outcome, jobs)), {job.nodes for job in jobs}) == (expected, {("node1",)})
    assert (latest_failure("htcondor", 0), find("htcondor", "9")) == ("3.0", None)
    with pytest.raises(UsageError, match=r"such as 4\.0"):
        find("htcondor", "4")


# All that a host has


def test_one_schedulers_silence_does_not_hide_anothers_job(said, mocker):
    mocker.patch.object(commands, "are_installed", lambda name: name != "htcondor")
    said.update(sacct=SAMPLES["sacct"], qstat=Failure("qstat: no server"))
    answer = accounting.answer(accounting.look_up("6"))
    assert (answer["cause"], answer["cancelled_by"], answer["node"]) == ("deleted", "ana", "node1")
    with pytest.raises(UsageError, match="array"):
        accounting.look_up("11")
    with pytest.raises(Failure, match="no server"):
        accounting.look_up("99")


def test_a_host_with_no_scheduler_knows_no_job(mocker):
    mocker.patch.object(commands, "are_installed", lambda name: False)
    assert accounting.look_up("7") is accounting.latest_failure(ANA) is None


def test_a_hung_file_server_is_given_up(said, mocker):
    mocker.patch.object(commands, "are_installed", lambda name: name == "slurm")
    mocker.patch.multiple(accounting, _PATIENCE=0.1, _WIND_UP=0.1)
    said["squeue"] = lambda words: time.sleep(30)
    with pytest.raises(Failure, match="slurm: no answer in time"):
        accounting.look_up("7")
