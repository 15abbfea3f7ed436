"""Each kind of state: as ce4048b wrote it, damaged, and of a later format. Case E4."""

import json
import os
from pathlib import Path

import pytest

from jobreaper.config import cache
from jobreaper.model import ProcessId, WitnessPids
from jobreaper.schedulers import base
from jobreaper.schedulers.htcondor import notices
from jobreaper.schedulers.slurm import settings as slurm_settings
from jobreaper.schedulers.slurm import task_notes
from jobreaper.state import (
    environment,
    install_notes,
    job_files,
    last_sweep,
    login_claims,
    reboots,
    refused_ends,
)
from jobreaper.state.formats import Unreadable
from tests.simulated.node import ANA

SAMPLES = Path(__file__).with_name("ce4048b")
KEY = "slurm_7_20260101T000000.000"


def notes(name):
    return (lambda: install_notes.path(name), lambda: base.REGISTERED[name].wiring())


def site_json():
    return install_notes.path("site")


# By its sample's name: where it lies, and its reader.
KINDS = {
    "job": (lambda: f"{job_files._JOBS}/{KEY}", lambda: job_files.load(KEY)),
    "refused-end": (lambda: f"{refused_ends._FOLDER}/{KEY}", lambda: refused_ends.read(KEY)),
    "sweep": (lambda: last_sweep._PATH, last_sweep.LastSweep.load),
    "reboots": (lambda: reboots.PATH, reboots.load),
    "environment": (environment.path, environment.read),
    "site": (site_json, lambda: slurm_settings.SITE_HOOKS.read(site_json(), dict)),
    **{name: notes(name) for name in ("sge", "slurm", "torque", "htcondor")},
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def sample(kind):
    return (SAMPLES / f"{kind}.json").read_text()


def put(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(os.fsencode(text))


def read(kind, text):
    path, reader = KINDS[kind]
    put(path(), text)
    return reader()


def complaint(kind, text):
    with pytest.raises(Unreadable) as raised:
        read(kind, text)
    assert str(raised.value).startswith(KINDS[kind][0]())
    return str(raised.value)


def test_what_ce4048b_wrote_is_read():
    found = {kind: read(kind, sample(kind)) for kind in KINDS}
    tracked = found["job"]
    assert (tracked.job.key, tracked.job.tracking.supervisors) == (KEY, (ProcessId(40, 400),))
    assert (tracked.scratch, tracked.details.spool) == ("/scratch/slurm-7", "/var/spool/slurmd")
    assert tracked.witness == WitnessPids((40,), (), True)
    assert found["refused-end"][1]["how"] == "exited"
    assert found["sweep"].swept == 99.5
    assert found["reboots"].turns["node2"].phase == reboots.DRAINING
    assert found["environment"]["SGE_ROOT"] == "/opt/sge"
    assert found["site"]["Prolog"] == "/etc/slurm/prolog"
    assert found["sge"] == {"all.q": "enforce"}
    assert found["slurm"] == found["torque"] == found["htcondor"] == {"*": "enforce"}


def test_what_ce4048b_reads_is_written_as_it_was():
    tracked = read("job", sample("job"))
    job_files.save(tracked)
    written = json.loads(Path(KINDS["job"][0]()).read_text())
    assert written.pop("format") == 1 and written.keys() == json.loads(sample("job")).keys()
    assert job_files.load(KEY) == tracked
    refused_ends.keep(tracked, read("refused-end", sample("refused-end"))[1])
    assert Path(KINDS["refused-end"][0]()).read_text() == sample("refused-end")
    reboots.save(read("reboots", sample("reboots")))
    assert Path(reboots.PATH).read_text() == sample("reboots")
    assert environment.as_text(read("environment", sample("environment"))) == sample("environment")


@each_kind
def test_what_is_no_json_or_the_wrong_json_is_named_with_its_mend(kind):
    cut_short = sample(kind)[:-5]
    texts = ["", cut_short, "\udcff\0", "null", "[]", "7", "[" * 100_000, '{"format": "x"}']
    for text in texts + ["{}"] * (kind != "environment"):  # which may have no variable
        _, found, mend = complaint(kind, text).rpartition("): ")
        assert found and mend


@each_kind
def test_each_field_of_the_wrong_type_is_damage(kind):
    stored = json.loads(sample(kind))
    for field in stored if isinstance(stored, dict) else range(len(stored)):
        changed = stored.copy()
        changed[field] = [[[None]]]
        assert "is damaged" in complaint(kind, json.dumps(changed)), field


@pytest.mark.parametrize(
    ("part", "field"), [("job", "uid"), ("job", "start"), ("notes", "log_from"), (None, "mode")]
)
def test_a_tracked_job_with_a_wrong_or_missing_field_is_damaged(part, field):
    stored = json.loads(sample("job"))
    fields = stored[part] if part else stored
    fields[field] = {}
    assert f"is damaged ({field} is not" in complaint("job", json.dumps(stored))
    del fields[field]
    assert field in complaint("job", json.dumps(stored))


@each_kind
def test_a_later_format_is_refused(kind):
    assert "format 2, which needs a later jobreaper" in complaint(kind, '{"format": 2}')


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"refused-end", "environment", "site"}))
def test_a_field_of_a_later_release_is_passed_over(kind):
    extended = json.dumps({**json.loads(sample(kind)), "later": [1]})
    assert read(kind, extended) == read(kind, sample(kind))


# Kinds with no room for a version.

NONSENSE = pytest.mark.parametrize("text", ["", "{}", "46116860", "\udcff\n\n\n", '{"format": 2}'])


@NONSENSE
def test_a_damaged_task_note_hides_no_other_spare_tag(text):
    put(f"{task_notes.FOLDER}/7", text)
    put(f"{task_notes.FOLDER}/8", "4611686018427387909\n\n1\n")
    assert task_notes.spares() == {"8": (4611686018427387909, 1)}


@NONSENSE
def test_a_damaged_notice_hides_no_other(node, text):
    folder = node.disk.users_folder(notices.FOLDER, ANA.uid)
    folder.chmod(0o700)
    put(folder / notices.name_for(1), text)
    put(folder / notices.name_for(2), "40 1 7.0 submit#7.0#1700000000 slot1\n")
    assert [notice.starter for notice in notices.read_all()] == [40]


@NONSENSE
def test_a_damaged_claim_is_a_session_of_no_job(node, text):
    folder = node.disk.users_folder(login_claims.FOLDER, ANA.uid)
    folder.chmod(0o700)
    put(folder / f"{node.boot_id}_audit-4_100_50", text)
    put(folder / f"{node.boot_id}_audit-5_100_51", "SSH_CONNECTION=10.0.0.2 1 10.0.0.1 22\n")
    known = {}
    login_claims.read(ANA.uid, known)
    assert sorted(known.values()) == [
        ("audit-4", 100, "", (), None),
        ("audit-5", 100, "10.0.0.2", (), None),
    ]


@NONSENSE
def test_a_damaged_policy_cache_is_replaced(text):
    cache.parse(b"mode: observe", "/policy", remember=True)
    (place,) = Path(cache._FOLDER).iterdir()
    put(place, text)
    assert cache.parse(b"mode: observe", "/policy", remember=True) == {"mode": "observe"}


@NONSENSE
def test_marks_and_locks_count_whatever_they_hold(text):
    for path in (install_notes.mark_path("sge"), install_notes.mark_path(".ssh.41")):
        put(path, text)
    assert install_notes.targets() == ["sge"]
    put(job_files._LOCKS, text)
    with job_files.claim(["sweep"]) as claimed:
        assert claimed == {"sweep"}


def test_an_order_to_reboot_is_taken_once():
    os.makedirs(f"{reboots._ORDERS}/5.0")
    assert [reboots.take_order(turn) for turn in (5.0, 6.0, 6.0)] == [False, True, False]
