"""`doctor`'s checks of the policy: against the scheduler, the folders, and the other nodes."""

import json
import os
import time

import pytest

from jobreaper.cluster import calls
from jobreaper.config.policy import Policy, Reboot, Rule
from jobreaper.doctor import cluster, differences, folders, time_limits
from jobreaper.model import Stage
from jobreaper.schedulers import base, commands
from jobreaper.schedulers.slurm import limits as slurm_limits
from jobreaper.schedulers.slurm.conf import Conf
from jobreaper.wiring import findings
from tests.support import REPOSITORY

ENFORCED = {"*": "enforce"}
TORQUE_QUEUES = "Queue: batch\n    queue_type = Execution\n\nQueue: long\n    kill_delay = 90\n"


def with_grace(seconds):
    return (Stage("TERM", "launchers", 2), Stage("TERM", "all", seconds), Stage("KILL", "all", 10))


@pytest.fixture
def answers(monkeypatch):
    """What the schedulers' commands print, by their last words."""

    def run(*command, **options):
        asked.append(command)
        for ending, text in given.items():
            if " ".join(command).endswith(ending):
                return text
        raise commands.NoAnswer(f"{command[0]} got no answer")

    asked = []
    given = {"asked": asked}
    monkeypatch.setattr(commands, "run", run)
    monkeypatch.setattr(commands, "beside", lambda own, program: program)
    return given


def too_long(scheduler, policy, wiring=ENFORCED):
    return list(time_limits.examine(base.find(scheduler).limits(), policy, wiring))


@pytest.fixture
def slurm_conf(tmp_path, monkeypatch):
    path = tmp_path / "slurm.conf"
    path.touch()
    monkeypatch.setattr(slurm_limits, "_conf", lambda: Conf(str(path)))
    return path


@pytest.mark.parametrize(
    ("text", "grace", "limit"),
    [("", 30, None), ("", 31, 30), ("killwait = 60 # s\r\n", 61, 60), ("KillWait=0", 6, 5)],
)
def test_a_grace_that_killwait_cuts_short(slurm_conf, text, grace, limit):
    slurm_conf.write_text(text)
    found = too_long("slurm", Policy(stages=with_grace(grace)))
    expected = [f"after {limit} s, by KillWait"] * bool(limit)
    assert [each.problem.partition("killed ")[2] for each in found] == expected


@pytest.mark.parametrize(
    ("lines", "cause", "wanted"),
    [
        ("KillWait=45", "after 30 s, by our TaskEpilog", "# UnkillableStepTimeout=90 or"),
        ("KillWait=20", "after 20 s, by KillWait", "KillWait=45 and UnkillableStepTimeout=90"),
        ("KillWait=45\nUnkillableStepTimeout=90", None, None),
        ("KillWait=45\nProctrackType=proctrack/cgroup", None, None),
        ("KillWait=45\nTaskEpilog=/site/own", None, None),
    ],
)
def test_a_grace_that_unkillablesteptimeout_cuts_short(slurm_conf, lines, cause, wanted):
    ours = REPOSITORY / "hooks/slurm_task_epilog"
    slurm_conf.write_text(f"ProctrackType=proctrack/pgid\nTaskEpilog={ours}\n{lines}\n")
    found = too_long("slurm", Policy(stages=with_grace(45)))
    assert [(cause in each.problem, wanted in each.mend) for each in found] == (
        [(True, True)] if cause else []
    )


def test_no_mend_edits_a_configless_nodes_copy(tmp_path, monkeypatch):
    (copy := tmp_path / "conf-cache/slurm.conf").parent.mkdir()
    copy.write_text("KillWait=10\n")
    monkeypatch.setattr(slurm_limits, "_conf", lambda: Conf(str(copy)))
    (found,) = too_long("slurm", Policy(stages=with_grace(45)))
    assert found.mend.startswith("$EDITOR slurm.conf  # on the controller: KillWait=45")


def test_a_grace_of_five_minutes_in_one_queue(slurm_conf):
    policy = Policy(queues=(("long", {"stages": with_grace(300)}),))
    found = too_long("slurm", policy)
    assert [(each.check, each.is_fault) for each in found] == [("grace", True)]
    assert "for long" in found[0].problem and "KillWait=300" in found[0].mend
    assert {each.is_fault for each in too_long("slurm", policy, {"*": "observe"})} == {False}
    assert too_long("slurm", policy, {"short": "enforce"}) == []


def test_a_queues_kill_delay_outranks_the_servers(answers):
    answers.update({"-Q -f": TORQUE_QUEUES, "-B -f": "Server: head\n    kill_delay = 8\n"})
    policy = Policy(stages=with_grace(60))
    assert too_long("torque", policy, {"long": "enforce"}) == []
    (found,) = too_long("torque", policy, {"batch": "enforce"})
    assert "after 8 s" in found.problem and "set server kill_delay = 60" in found.mend


def test_a_programs_stages_and_max_grace_are_held_to_the_same_limit(slurm_conf):
    policy = Policy(program_stages=(("solver", with_grace(300)),), max_grace=600)
    assert [each.problem.partition(",")[0] for each in too_long("slurm", policy)] == [
        "the policy gives a grace of 300 s to solver",
        "the policy gives a grace of 600 s by max_grace",
    ]
    assert findings.longest_end(policy) > 610


@pytest.mark.parametrize(("grace", "checks"), [(600, []), (601, ["grace"])])
def test_htcondors_time_to_vacate(answers, grace, checks):
    answers["MachineMaxVacateTime"] = "10 * 60\n"
    assert [each.check for each in too_long("htcondor", Policy(stages=with_grace(grace)))] == checks


@pytest.mark.parametrize("scheduler", base.REGISTERED)
def test_the_default_policy_suits_every_scheduler_unasked(answers, slurm_conf, scheduler):
    assert (too_long(scheduler, Policy()), answers["asked"]) == ([], [])


def report(policy=None, wired=None, version="1"):
    told = {"version": version, "wired": wired or {"slurm": ENFORCED}, "findings": [], "states": {}}
    return json.loads(json.dumps({**told, "policy": differences.comparable(policy or Policy())}))


def examine(monkeypatch, **reports):
    """Each node's findings, as an admin host gets them."""
    monkeypatch.setattr(calls, "ask_all", lambda *_: calls.Answers(reports, {}))
    monkeypatch.setattr(cluster, "_nodes_of_the_cluster", list)
    examined = cluster.examine(list(reports), Policy())[0]
    return {node: each["findings"] for node, each in examined.items() if each["findings"]}


def test_misspelt_queues_are_found_by_one_question(monkeypatch, answers):
    answers["show partition"] = "PartitionName=batch Nodes=n[1-2]\nPartitionName=GPU Nodes=n1\n"
    policy = Policy(queues=(("gpu", {"mode": "observe"}), ("batch", {})))
    wired = {"slurm": {"bacth": "enforce", "gone": "unwired"}}
    found = examine(monkeypatch, n1=report(policy, wired), n2=report(policy, wired))
    assert [each["problem"] for each in found["n2"]] == [
        "the wiring names the queue bacth, which does not exist (is it batch?)",
        "the policy names the queue gpu, which does not exist (is it GPU?)",
    ]
    assert found["n2"][0]["mend"].startswith(
        "jobreaper install slurm --queue batch --observe -w n2"
    )
    assert len(answers["asked"]) == 1


@pytest.mark.parametrize("listing", [{}, {"show partition": ""}])
def test_a_scheduler_that_lists_no_queues_makes_no_name_wrong(monkeypatch, answers, listing):
    answers.update(listing)
    (found,) = examine(monkeypatch, n1=report(wired={"slurm": {"batch": "enforce"}}))["n1"]
    assert (found["check"], found["is_fault"]) == ("unexamined", False)


def test_the_node_that_differs_from_most_is_named_with_the_setting(monkeypatch):
    found = examine(monkeypatch, n1=report(Policy(mode="observe")), n2=report(), n3=report())
    assert list(found) == ["n1"] and found["n1"][0]["is_fault"]
    assert found["n1"][0]["problem"].endswith('n2 and 1 more: mode is "observe", not "enforce"')


def test_policies_that_mean_the_same_do_not_differ(monkeypatch):
    rules = (Rule("a", "x", max_age=5), Rule("b", "y"))
    one = report(Policy(rules=rules, reboot=Reboot(command="reboot"), ssh_timeout=5))
    other = report(Policy(rules=rules[::-1]))
    other["policy"]["of_a_later_release"] = 1
    assert examine(monkeypatch, n1=one, n2=other) == {}


def test_an_earlier_release_and_another_wiring_are_notes(monkeypatch):
    earlier = report(version="0", wired={"slurm": {"*": "observe"}})
    del earlier["policy"]
    found = examine(monkeypatch, n1=report(), n2=earlier)
    assert [(each["check"], each["is_fault"]) for each in found.pop("n2")] == [
        ("unexamined", False),
        ("release-differs", False),
        ("wiring-differs", False),
    ]
    assert found == {}


def problems(check, **settings):
    return [each.problem for each in folders.examine(Policy(**settings)) if each.check == check]


def test_folders_that_are_missing_or_are_files(tmp_path):
    (tmp_path / "file").touch()
    queues = (("big", {"scratch": f"{tmp_path}/big"}),)
    assert f"{tmp_path}/big is missing" in problems("scratch", queues=queues)[0]
    assert f"{tmp_path}/no is missing" in problems("metrics", metrics_file=f"{tmp_path}/no/x")[0]
    assert "is no folder" in problems("metrics", metrics_file=f"{tmp_path}/file/x")[0]
    assert "is a folder" in problems("log", log=str(tmp_path))[0]
    assert problems("metrics", metrics_file=f"{tmp_path}/x") == problems("log", log="syslog") == []
    assert os.listdir(tmp_path) == ["file"]


def test_a_folder_that_hangs_hides_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "_PATIENCE", 0.5)
    monkeypatch.setattr(folders, "_of_scratch", lambda folder: [time.sleep(60)])
    policy = Policy(scratch="/hung", metrics_file=f"{tmp_path}/no/x")
    found = {each.check: each.problem for each in folders.examine(policy)}
    assert "/hung does not answer" in found["scratch"] and "metrics" in found
