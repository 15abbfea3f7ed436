"""A scheduler that hangs costs a listing one wait, and one that forgets takes nothing back."""

import os
import time

import pytest

from jobreaper.schedulers import base
from jobreaper.spool import answers, diagnosis, entries, reading
from tests.spool import sample


def unexplained(spool, job_id="1", *told):
    writer, path = sample.write(spool, job_id, closed=False)
    writer.add("end", how="terminated", exit_status=None)
    for cause in told:
        writer.add("answer", **base.Answer(cause, "So it says.")._asdict())
    writer.flush()
    return reading.read(str(path))


def blocks_on_a_file(ends, patience, folder):
    os.mkfifo(folder / "log")
    (folder / "log").read_text()


def gives_up_on_a_command(ends, patience, folder):
    time.sleep(patience)
    return {ends[0]: base.Answer("deleted", "It had told this by then.")}


@pytest.mark.parametrize(
    ("hang", "wind_up", "first"),
    [(blocks_on_a_file, 1, "unknown"), (gives_up_on_a_command, 60, "deleted")],
)
def test_a_scheduler_that_hangs_is_asked_once(mocker, tmp_path, hang, wind_up, first):
    def ask_causes(ends, patience):
        (tmp_path / f"asked-{ends[0].id}").touch()
        return hang(ends, patience, tmp_path)

    mocker.patch.object(base.REGISTERED["sge"], "ask_causes", ask_causes)
    mocker.patch.multiple(answers, _PATIENCE=0.1, _WIND_UP=wind_up)
    questioner = answers.Questioner()
    batches = [questioner.with_answers([unexplained(tmp_path / "spool", id)]) for id in "12"]
    assert [diagnosis.diagnose(record).cause for (record,) in batches] == [first, "unknown"]
    assert not (tmp_path / "asked-2").exists()


def test_a_later_unknown_does_not_undo_an_answer(tmp_path):
    assert diagnosis.diagnose(unexplained(tmp_path, "1", "deleted", "unknown")).cause == "deleted"


@pytest.mark.parametrize(("status", "name"), [(271, "TERM"), (138, "")])
def test_a_status_is_no_cause_if_the_schedulers_files_were_not_read(tmp_path, status, name):
    writer, path = sample.write(tmp_path, closed=False)
    writer.add_stamped(entries.guarded(lambda: os._exit(1)))
    writer.add("end", how="terminated", exit_status=status, signal=name)
    writer.flush()
    assert diagnosis.diagnose(reading.read(str(path))).cause == "unknown"


def test_a_login_shells_status_in_an_earlier_releases_record_is_no_exit(tmp_path):
    writer, path = sample.write(tmp_path, closed=False, scheduler="torque")
    writer.add("testimony", source="mom", readable=True, lines=[], omitted=0)
    writer.add("end", how="exited", exit_status=138, signal="")
    writer.flush()
    assert diagnosis.diagnose(reading.read(str(path))).cause == "unknown"
