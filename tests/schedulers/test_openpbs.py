"""What OpenPBS's commands and files say, from what real daemons have printed."""

import shutil

import pytest

from jobreaper.errors import Failure
from jobreaper.kernel import accounts
from jobreaper.schedulers import commands, inquiry, pbs
from jobreaper.schedulers.base import InstallRequest, Listed, NodeState
from jobreaper.schedulers.openpbs import job_file, server_hook
from jobreaper.schedulers.openpbs.adapter import OPENPBS
from tests.support import REPOSITORY

SAMPLES = REPOSITORY / "tests/lab/openpbs/samples"
CONF = 'PBS_HOME="{}"  # moved\r\n PBS_START_MOM = 1\r\n'


@pytest.fixture
def said(mocker, tmp_path):
    """By program: its output, or an error."""
    replies = {
        "pbsnodes": (SAMPLES / "pbsnodes.json").read_text(),
        "qstat": (SAMPLES / "qstat.json").read_text(),
        "qmgr": (SAMPLES / "qmgr-hooks").read_text(),
        "qselect": "",
    }

    def run(program, *arguments, **options):
        if isinstance(replies[program], Exception):
            raise replies[program]
        return replies[program]

    (tmp_path / "pbs.conf").write_text(CONF.format(tmp_path))
    mocker.patch.object(pbs, "OPENPBS_CONF", tmp_path / "pbs.conf")
    mocker.patch.object(commands, "run", run)
    mocker.patch.object(commands, "beside", lambda own, program: program)
    mocker.patch.object(inquiry, "uid_of", {"ana": 2001}.get)
    return replies


def outcome(number):
    job = OPENPBS.accounting().find(number, number, "", 30)
    return job.answer.cause, job.answer.exit_status, job.answer.cancelled_by


def test_pbs_conf_as_an_admin_may_have_saved_it(said, tmp_path):
    assert (pbs.is_openpbs_node(), OPENPBS.homes()) == (True, [str(tmp_path)])


def test_nodes_and_their_jobs(said):
    label, node2 = "54[3].node1", frozenset(["node2"])
    listed = OPENPBS.running_jobs().listing(5)
    assert listed == {pbs.job_mark(label): Listed(label, ("node1", "node2"))}
    assert OPENPBS.drain().node_states()["node2"] == NodeState(node2, node2, 1, "bad DIMM")


def test_an_end_by_the_servers_history(said):
    assert outcome("50") == ("exit", 3, "")
    said["qstat"] = said["qstat"].replace("93,", "91,").replace("failed", "terminated by ben@login")
    assert outcome("50") == ("deleted", 3, "ben")


@pytest.mark.parametrize(
    ("label", "is_found"), [("50", True), ("50.node1.example.org", True), ("50.other", False)]
)
def test_reap_takes_no_job_for_another_servers_of_that_number(said, mocker, label, is_found):
    mocker.patch.object(accounts, "uid_of", {"ana": 2001}.get)
    assert bool(OPENPBS.history().look_up(label, "50", "")) == is_found


def test_ends_by_the_accounting(said, tmp_path):
    said["qstat"] = Failure("qstat: Unknown Job Id 50.node1")
    (tmp_path / "server_priv/accounting").mkdir(parents=True)
    shutil.copy(SAMPLES / "accounting", tmp_path / "server_priv/accounting/20261231")
    assert list(map(outcome, ("50", "52", "53"))) == [
        ("exit", 3, ""),
        ("deleted", 271, "ana"),
        ("time-limit", -29, ""),
    ]


def test_our_hook_takes_the_epilogue_only_beside_another(said, mocker):
    mocker.patch.object(server_hook.hook_files, "is_current", lambda *_: True)

    def changes():
        state = {"is_mom": True, "node": "node1"}
        central = server_hook.centrally(InstallRequest("openpbs", (), dry_run=True), state)
        return [each.description.rpartition(",")[2] for each in central.before]

    assert changes() == []
    said["qmgr"] = said["qmgr"].replace("enabled = false", "enabled = true")
    assert changes() == ["execjob_epilogue"]


def test_a_users_text_cannot_pass_for_an_attribute_of_the_jobs_file(tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/1.a.JB").write_bytes(  # as a real MOM saved them, less their pointers
        b"\r\0\0\0\0\0\0\0\x07\0\0\0\t\0\x01\0\x15V\0\0Account_Name\0euser\0\0"
        b"\x06\0\0\0\0\0\0\0\x05\0\0\0\t\0\x01\0\x15V\0\0euser\0ana\x002"
        b'\x07\0\0\0\0\0\0\0"\0\0\0\x0b\0\x01\x002+14cookie\0C0\0'
    )
    found = [job_file.attribute(tmp_path, "1.a", each) for each in ("euser", "cookie", "queue")]
    assert found == ["ana", "C0", ""]


def test_openpbs_commands_are_not_taken_for_torques(tmp_path, mocker):
    mocker.patch.object(commands, "environment", lambda: {"PATH": f"{tmp_path}/a:{tmp_path}/b"})
    for path in ("a/pbsnodes", "a/pbs_rstat", "b/pbsnodes"):
        assert not commands.are_installed("torque") or path == "a/pbs_rstat"
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).touch(0o755)
    assert commands.beside("pbsnodes", "qstat") == f"{tmp_path}/b/qstat"
    assert commands.beside("pbs_rstat", "qstat") == f"{tmp_path}/a/qstat"
