"""What every registered adapter must do. No daemon runs, and no scheduler's own command."""

import ast
import inspect
import json
import os
import re
from typing import NamedTuple

import pytest

from jobreaper import install
from jobreaper.config.policy import ENFORCE, OBSERVE
from jobreaper.errors import Failure
from jobreaper.model import NAME_LENGTH, Job, TrackedJob
from jobreaper.schedulers import base, commands, marks, pbs
from jobreaper.schedulers.base import InstallRequest
from jobreaper.state import install_notes, job_files
from tests.simulated.stand_ins import state_paths
from tests.support import REPOSITORY

LIBRARY = REPOSITORY / "lib/jobreaper"
REQUIRED_PARTS = {
    "running_jobs": base.RunningJobs,
    "server": base.Server,
    "installer": base.Installer,
    "limits": base.Limits,
}
OPTIONAL_PARTS = {
    "history": base.History,
    "accounting": base.Accounting,
    "drain": base.Drain,
    "central_wiring": base.CentralWiring,
    "own_config": base.OwnConfig,
    "without_hooks": base.WithoutHooks,
}


class Sample(NamedTuple):
    """A new adapter adds one of these."""

    job: tuple  # label, id and task
    environment: dict  # of that job's processes
    details: dict  # as released hooks store them
    notes: dict  # as a released `install --observe` stores them
    programs: str  # those that ask its server


SAMPLES = {
    "sge": Sample(
        ("7.2", "7", "2"),
        {"SGE_JOB_SPOOL_DIR": "/spool/active_jobs/7.2", "JOB_ID": "7", "SGE_TASK_ID": "2"},
        {"folder": "/f", "took_group_kill": True, "messages_from": 9, "former_method": "NONE"},
        {
            "queues": {"q": {"observe": True, "former_method": "NONE", "had_override": False}},
            "shepherd_override": None,
            "had_host_configuration": False,
        },
        "qstat qacct qhost",
    ),
    "torque": Sample(
        ("7[2].head", "7", "2"),
        {"PBS_JOBID": "7[2].head", "PBS_JOBCOOKIE": "C00C1E"},
        {"mom_priv": "/mom_priv", "leader": [9, 1]},
        {"mom_priv": "/mom_priv", "modes": {"*": OBSERVE}, "links": {}},
        "qstat pbsnodes",
    ),
    "openpbs": Sample(
        ("7[2].head", "7", "2"),
        {"PBS_JOBID": "7[2].head", "PBS_JOBCOOKIE": "C00C1E"},
        {"mom_priv": "/mom_priv", "leader": [9, 1], "walltime": 60, "deleted": 0.0},
        {"modes": {"*": OBSERVE}},
        "qstat pbsnodes qselect",
    ),
    "slurm": Sample(
        ("7", "7", ""),
        {"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "node1"},
        {"spool": "/s", "log": "/l", "log_from": 9, "restarts": None, "opaque_id": ""},
        {"conf": "/slurm.conf", "modes": {"*": OBSERVE}},
        "squeue sinfo sacct",
    ),
    "htcondor": Sample(
        ("7.2", "7", "2"),
        {"_CONDOR_SCRATCH_DIR": "/execute/dir_9"},
        {"starter": 9, "slot": "slot1_1"},
        {"mode": OBSERVE, "drop_in": "/99.config", "starter_log": "/l"},
        "condor_q condor_history",
    ),
}
BAD_ANSWERS = {
    "failing": "echo 'cannot connect' >&2; exit 1",
    "silent": "exit 0",
    "garbled": "echo '<html>502</html>'",
    "hanging": "exec /bin/sleep 30",
}


@pytest.fixture(params=base.REGISTERED)
def scheduler(request, tmp_path, monkeypatch):
    monkeypatch.setattr(pbs, "OPENPBS_CONF", tmp_path / "pbs.conf")
    if request.param == "openpbs":
        (tmp_path / "pbs.conf").write_text("PBS_START_MOM=1\n")
    return base.REGISTERED[request.param]


@pytest.fixture
def sample(scheduler):
    return SAMPLES[scheduler.name]


@pytest.fixture
def job(scheduler, sample):
    label, job_id, task = sample.job
    return Job(scheduler.name, job_id, 2001, "boot", 5, task=task, label=label)


@pytest.fixture(autouse=True)
def empty_node(tmp_path, monkeypatch):
    """Nothing is installed, and PATH has only what a test puts there."""
    for module, name, path in state_paths():
        monkeypatch.setattr(module, name, f"{tmp_path}{path}")
    for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SGE_ROOT", str(tmp_path))


def put_programs(folder, scheduler, script):
    for name in (scheduler.program, *SAMPLES[scheduler.name].programs.split()):
        (folder / name).write_text(f"#!/bin/sh\n: >{folder}/asked\n{script}\n")
        (folder / name).chmod(0o755)


def functions_of(kind):
    return {
        name: each
        for name, each in vars(kind).items()
        if inspect.isfunction(each) and not name.startswith("_")
    }


def parameters(function):
    return [each for each in inspect.signature(function).parameters.values() if each.name != "self"]


def assert_same_parameters(offered, wanted):
    ours, theirs = parameters(offered), parameters(wanted)
    assert len(ours) == len(theirs), offered
    for one, other in zip(ours, theirs):
        if other.kind != other.POSITIONAL_ONLY:
            assert (one.name, one.kind) == (other.name, other.kind), offered


def assert_implements(part, protocol):
    for name, wanted in functions_of(protocol).items():
        assert_same_parameters(getattr(part, name), wanted)
    for name in vars(protocol).get("__annotations__", ()):
        assert hasattr(part, name)


def test_each_folder_is_registered_and_has_a_sample():
    folders = {path.parent.name for path in LIBRARY.glob("schedulers/*/adapter.py")}
    assert folders == set(base.REGISTERED) == set(SAMPLES)


def test_it_sets_every_field_and_none_that_the_interface_lacks(scheduler):
    """A misspelt override would leave the default in force, and mypy would not mind."""
    for field in base.Scheduler.__annotations__:
        assert hasattr(scheduler, field)
    own = {name for name in vars(type(scheduler)) if not name.startswith("_")}
    interface = type(scheduler).__base__  # two adapters share one that adds to it
    assert own <= {*dir(interface), *interface.__annotations__, *base.Scheduler.__annotations__}
    for name, method in functions_of(type(scheduler)).items():
        assert_same_parameters(method, getattr(interface, name))


def test_each_part_loads_and_has_its_protocols_functions(scheduler):
    for name, protocol in {**REQUIRED_PARTS, **OPTIONAL_PARTS}.items():
        if (part := getattr(scheduler, name)()) is not None or name in REQUIRED_PARTS:
            assert_implements(part, protocol)


def test_ssh_has_an_installer_too():
    assert_implements(install.installer(install.SSH), base.Installer)


def test_its_names_and_patterns_can_match(scheduler):
    assert all(len(name) <= NAME_LENGTH for name in (*scheduler.supervisors, *scheduler.daemons))
    assert all(re.compile(pattern).groups == 1 for pattern in scheduler.job_cgroups)
    assert [each.program for each in base.every()].count(scheduler.program) == 1
    if scheduler.globus_name:
        assert re.fullmatch(scheduler.globus_id, "7")[1] == "7"


def test_a_jobs_variables_give_the_marks_by_which_it_is_tracked(scheduler, sample, job):
    assert set(sample.environment) <= set(marks.VARIABLES)  # no others are read from a process
    found = marks.of(sample.environment)
    assert marks.strong(found) == scheduler.marks_of(sample.environment) != ()
    if name := marks.job_named(sample.environment):
        assert name == (scheduler.name, job.id, job.task, job.label, scheduler.mark_of(job))
        tracking = scheduler.with_marks(job).tracking
        assert {*tracking.marks, *tracking.hints} <= set(found)


def test_another_job_has_another_mark(scheduler, job):
    other = job._replace(id="8", label=job.label.replace("7", "8"))
    assert scheduler.mark_of(other) != scheduler.mark_of(job)


def test_the_node_tells_whose_a_job_is_where_two_have_the_same_variables(scheduler, sample):
    if scheduler.job_named(sample.environment) or isinstance(scheduler, pbs.Pbs):
        assert [each for each in base.every() if each.job_named(sample.environment)] == [scheduler]


def test_no_other_that_may_run_here_has_its_execution_daemon(scheduler):
    others = (each for each in base.every() if each is not scheduler and each.may_run_here())
    assert scheduler.may_run_here()
    assert not any(set(each.daemons) & set(scheduler.execution_daemons) for each in others)


def test_no_other_environment_names_a_job_of_its(scheduler, sample):
    hints_alone = dict.fromkeys(scheduler.hints, "7")
    others = [
        each.environment for each in SAMPLES.values() if each.environment != sample.environment
    ]
    for environment in ({}, hints_alone, *others):
        assert scheduler.marks_of(environment) == ()
        assert scheduler.job_named(environment) is None


@pytest.mark.parametrize("value", ["", "../x", "7\n8", "\udcff", "9" * 5000])
def test_odd_variables_name_no_job(scheduler, sample, value):
    environment = dict.fromkeys(sample.environment, value)
    assert all(each.isascii() for each in scheduler.marks_of(environment))
    assert scheduler.job_named(environment) is None


def test_details_come_back_from_a_tracked_jobs_file(scheduler, sample, job):
    details = scheduler.details(**sample.details)
    tracked = TrackedJob(job, ENFORCE, (), (), "/spool", details=details, scratch="/scratch")
    stored = json.loads(json.dumps(job_files.to_json(tracked)))
    assert sample.details.items() <= stored["notes"].items()
    stored["notes"]["of_a_later_release"] = 1
    assert job_files.from_json(stored) == tracked


def test_a_job_that_no_hook_of_its_tracked_has_no_details(scheduler):
    assert scheduler.details_from({"scratch": "/scratch"}) is None


def test_a_lost_job_is_the_same_job_and_claims_no_later_process(scheduler, sample, job):
    tracked = TrackedJob(
        job, OBSERVE, (), (), "/spool", details=scheduler.details(**sample.details)
    )
    lost = scheduler.running_jobs().lost(tracked)
    assert (lost.job.key, lost.mode) == (job.key, OBSERVE)
    assert lost.job.tracking.until >= job.start


def test_nothing_is_wired_before_install(scheduler):
    assert scheduler.wiring() == {}
    with pytest.raises(Failure, match="is missing"):
        install.wiring(scheduler.name)


def test_the_wiring_is_what_install_noted(scheduler, sample):
    os.makedirs(os.path.dirname(path := install_notes.path(scheduler.name)))
    with open(path, "w") as file:
        json.dump({"format": 1, **sample.notes}, file)
    assert list(scheduler.wiring().values()) == [OBSERVE]
    assert install.wiring(scheduler.name) == scheduler.wiring()


def questions(scheduler):
    """Those to which an empty answer would mean that nothing runs."""
    yield lambda: scheduler.server().queued_jobs(5)
    if scheduler.name != "htcondor":  # which lists this node's own starters
        yield lambda: scheduler.running_jobs().listing(5)
    if drain := scheduler.drain():
        yield drain.node_states


def test_a_missing_scheduler_is_a_failure(scheduler):
    for ask in questions(scheduler):
        with pytest.raises(Failure, match="not on PATH"):
            ask()


@pytest.mark.parametrize("answer", ["failing", "silent", "garbled"])
def test_a_bad_answer_is_never_an_empty_one(scheduler, tmp_path, answer):
    put_programs(tmp_path, scheduler, BAD_ANSWERS[answer])
    for ask in questions(scheduler):
        with pytest.raises(Failure):
            ask()
        (tmp_path / "asked").unlink()


def test_a_server_that_hangs_is_given_up(scheduler, tmp_path):
    put_programs(tmp_path, scheduler, BAD_ANSWERS["hanging"])
    with pytest.raises(Failure, match="no answer"):
        scheduler.server().queued_jobs(0.05)


def test_a_failing_server_does_not_say_that_a_job_never_was(scheduler, sample, tmp_path):
    put_programs(tmp_path, scheduler, BAD_ANSWERS["failing"])
    if history := scheduler.history():
        with pytest.raises(Failure, match="cannot connect"):
            history.look_up(*sample.job)


@pytest.mark.parametrize("answer", ["failing", "garbled", "hanging"])
def test_an_accounting_that_cannot_be_asked_never_says_no(scheduler, sample, tmp_path, answer):
    put_programs(tmp_path, scheduler, BAD_ANSWERS[answer])
    (tmp_path / "default/common").mkdir(parents=True)
    (tmp_path / "default/common/act_qmaster").write_text("node1\n")
    patience = 0.2 if answer == "hanging" else 30
    if accounting := scheduler.accounting():
        with pytest.raises(Failure) as found:
            accounting.find(*sample.job, patience)
        with pytest.raises(Failure) as failed:
            accounting.latest_failure(os.getuid(), 1, patience)
        assert commands.NotInstalled not in (found.type, failed.type)


def test_a_missing_accounting_is_told_from_a_failing_one(scheduler, sample):
    if accounting := scheduler.accounting():
        with pytest.raises(commands.NotInstalled):
            accounting.find(*sample.job, 30)


def test_a_trial_job_goes_to_the_node_and_queue_asked_for(scheduler):
    if command := scheduler.trial_command("trial", "node1", "short"):
        assert all(word in " ".join(command) for word in ("trial", "node1", "short"))


def test_an_install_request_may_have_fields_of_a_later_release():
    wanted = InstallRequest("ssh", ["q"], dry_run=True)
    assert InstallRequest.from_json({**wanted._asdict(), "later": 1}) == wanted


def test_grid_engines_wrapper_imports_nothing_late_but_its_helper():
    """It outlasts upgrades. Its first two imports come before the job starts."""
    late = [
        (function.name, node.names[0].name)
        for name in ("wrapper", "while_running", "folder", "forwarding", "handover")
        for function in ast.walk(ast.parse((LIBRARY / f"schedulers/sge/{name}.py").read_text()))
        if isinstance(function, ast.FunctionDef)
        for node in ast.walk(function)
        if isinstance(node, (ast.Import, ast.ImportFrom))
    ]
    assert late == [("supervise", "RunningWrapper"), ("_start", "start"), ("_load_helper", "main")]
