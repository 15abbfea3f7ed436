"""A spool that takes nothing, and a /run that is full or read-only."""

import errno
import os
import shutil
import stat
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from jobreaper import files, state
from jobreaper.kernel import children, proc
from jobreaper.spool import append, reading, retention, waiting
from tests.simulated import commands
from tests.simulated.clock import HOUR
from tests.simulated.commands import sweep
from tests.simulated.jobs import run_job, sge_job, slurm_job, torque_job
from tests.simulated.node import ANA


@contextmanager
def full(*folders):
    """Below these, a write takes three bytes and no more."""
    real_write, real_replace = os.write, files.replace
    folders = tuple(map(str, folders))

    def write(descriptor, content):
        here = os.fstat(descriptor).st_ino
        is_there = any(e.lstat().st_ino == here for f in folders for e in Path(f).rglob("*"))
        return real_write(descriptor, content[:3] if is_there else content)

    def replace(path, *more, **options):
        if path.startswith(folders):
            raise OSError(errno.ENOSPC, "No space left on device")
        real_replace(path, *more, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "write", write)
        patch.setattr(files, "replace", replace)
        yield


def listed(node):
    return [each.job["id"] for each in reading.newest([node.policy.spool], print)]


@pytest.mark.parametrize("shares_disk", [False, True])
def test_what_a_full_spool_refuses_is_written_later_whole_and_once(node, shares_disk):
    commands.install("sge", batch="enforce")
    jobs = [sge_job(node, "6")]
    with full(node.policy.spool, *[state.FOLDER] * shares_disk):
        jobs += sge_job(node, "7"), sge_job(node, "8")
        strays = {job.leave() for job in jobs}
        jobs[0].end(), jobs[1].end()
        assert any("events still wait" in line for line in sweep(node))
    jobs[2].end()
    assert node.signalled() == strays
    assert sweep(node) == ["added to 2 records what the spool had refused"]
    for job in jobs:
        assert job.record.damaged_lines == 0 and job.fates() == {"stray": "ended"}
        assert len(job.events("start")) == len(job.events("end")) == 1
    assert sorted(listed(node)) == ["6", "7", "8"] and waiting.notes() == []


def test_a_sweep_that_died_before_it_removed_the_note_doubles_nothing(node):
    with full(node.policy.spool):
        job = sge_job(node)
    [note] = map(Path, waiting.notes())
    content = note.read_bytes()
    sweep(node)
    note.write_bytes(content)
    sweep(node)
    assert len(job.events("start")) == 1 and waiting.notes() == []


def test_a_job_whose_record_waits_does_not_pass_for_one_that_no_hook_saw(node):
    """A second end hook would give it a second record, and trust its variables."""
    with full(f"{node.policy.spool}/jobs"):
        job = slurm_job(node)
        job.end()
    shutil.rmtree(node.policy.spool)  # a read-only one has not even an empty file
    asked = node.policy.spool, job.described
    assert reading.attempt_since(*asked, job.started - 1) == job.described.attempt
    assert reading.was_tracked(*asked, job.started - 1)
    assert reading.attempt_since(*asked, node.clock.wall) is None


def test_past_the_limit_events_are_lost_and_the_log_says_so(node, monkeypatch):
    monkeypatch.setattr(waiting, "MAX_BYTES", 4096)
    with full(node.policy.spool):
        jobs = [sge_job(node, number) for number in "678"]
    assert [line["lost"] for line in commands.log_lines(node)] == [False, False, True]
    jobs[2].end()
    assert [event["event"] for event in jobs[2].record.events] == ["start", "end"]


@pytest.mark.parametrize("content", ["", "[]", '{"format": 2}', "[" * 100_000], ids=len)
def test_a_damaged_note_is_named_and_stops_no_other(node, content):
    with full(node.policy.spool):
        sge_job(node, "7"), sge_job(node, "8")
    Path(damaged := waiting.notes()[0]).write_text(content)
    assert f"{damaged} is damaged" in sweep(node)[-1] and waiting.notes() == [damaged]


def test_what_is_refused_after_the_hook_has_gone_on_waits_too(node):
    real_within = children.within

    def late(seconds, work, *, finish=False):
        if not finish:
            return real_within(seconds, work)
        with suppress(OSError):
            work()
        raise TimeoutError

    with full(node.policy.spool), pytest.MonkeyPatch.context() as patch:
        patch.setattr(children, "within", late)
        job = sge_job(node)
    sweep(node)
    assert len(job.events("start")) == 1


def test_no_event_is_kept_in_or_taken_from_a_folder_that_others_can_write(node):
    with full(node.policy.spool):
        sge_job(node, "7")
        os.chmod(state.FOLDER, 0o777)
        sge_job(node, "8")
    sweep(node)
    begun = [r.job["id"] for r in reading.newest([node.policy.spool], print) if r.of_kind("start")]
    assert begun == ["8"] and len(os.listdir(waiting._LASTING_FOLDER)) == 1


def test_no_file_of_run_goes_to_a_folder_that_others_can_write(node):
    files.make_folders(state.FOLDER)
    os.chmod(state.FOLDER, 0o777)
    with full(state.RUN_FOLDER), pytest.raises(OSError, match="others than root can write"):
        sge_job(node)


def test_a_record_that_the_index_lacks_is_added(node):
    """Case E3."""
    sge_job(node).end()
    Path(append.index_path(node.policy.spool)).write_text("")
    assert sweep(node) == ["added 1 record to the index"]
    assert listed(node) == ["7"] and sweep(node) == []


@pytest.mark.parametrize("start", [sge_job, slurm_job, torque_job, run_job])
def test_with_run_full_a_job_is_tracked_reaped_and_recorded(node, start):
    """Case E2."""
    commands.install("torque")
    with full(state.RUN_FOLDER):
        job = start(node)
        stray = job.leave()
        node.clock.advance(HOUR)
        sweep(node)
        job.end()
    assert node.signalled() == {stray} and job.fates() == {"stray": "ended"}
    assert start is run_job or not any(node.cgroups.iterdir())  # its keeper is inside
    node.clock.advance(HOUR)
    sweep(node), sweep(node)
    assert files.names_in(f"{state.FOLDER}/run-overflow") == []


def test_with_no_room_anywhere_a_running_job_is_still_reaped_and_run_starts(node):
    job = sge_job(node)
    with full(state.RUN_FOLDER, state.FOLDER):
        jobs = [job, run_job(node)]
        strays = {each.leave() for each in jobs}
        for each in jobs:
            each.end()
    assert node.signalled() == strays


def test_a_read_only_run_folder_is_moved_until_the_next_boot(node, monkeypatch):
    job = sge_job(node)
    os.mkfifo(f"{state.RUN_FOLDER}/flag", 0o100)
    os.chown(f"{state.RUN_FOLDER}/flag", ANA.uid, -1)
    assert state.find_run_folder() == state.USUAL_RUN_FOLDER
    with monkeypatch.context() as patch:
        patch.setattr(state, "_is_read_only", lambda folder: True)
        moved = state.find_run_folder()
    assert moved == state.find_run_folder() == f"{state.FOLDER}/run/{proc.boot_id()}"
    assert os.listdir(f"{moved}/jobs") == [job.watch.job.key]
    flag = os.stat(f"{moved}/flag")
    assert (stat.filemode(flag.st_mode), flag.st_uid) == ("p--x------", ANA.uid)
    os.chmod(state.FOLDER, 0o777)
    assert state.find_run_folder() == state.USUAL_RUN_FOLDER
    os.chmod(state.FOLDER, 0o755)
    sweep(node)
    os.rename(moved, f"{state.FOLDER}/run/an-earlier-boot")
    assert state.find_run_folder() == state.USUAL_RUN_FOLDER
    sweep(node)
    assert not os.path.exists(state.MOVED_RUN_FOLDERS)


def test_a_process_that_alone_sees_run_read_only_moves_nothing(node, monkeypatch):
    """As in a unit with ProtectSystem=strict."""
    monkeypatch.setattr(state, "_is_read_only", lambda folder: folder == state.USUAL_RUN_FOLDER)
    assert state.find_run_folder() == state.USUAL_RUN_FOLDER
    assert not os.path.exists(state.MOVED_RUN_FOLDERS)


def test_records_in_a_home_expire(node):
    node.caller.uid = ANA.uid
    node.set_policy(expire_after=HOUR)
    ended = run_job(node)
    node.clock.advance(1)
    run_job(node)
    ended.end()
    home = Path(append.home_spool())
    (home / "jobs/run-1/notes.txt").touch()
    retention.expire_in_home(node.policy)
    assert len(list(home.rglob("*.jsonl"))) == 2
    node.clock.advance(2 * HOUR)
    retention.expire_in_home(node.policy)
    [kept] = reading.newest([str(home)], print)
    assert kept.state() == "running" and len(list(home.glob("jobs/*/*"))) == 2
