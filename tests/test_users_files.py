"""What root reads of a user's outside a job's own hooks, replaced by something else."""

import os
import subprocess

import pytest

from jobreaper.errors import Failure
from jobreaper.globus import manager, state
from jobreaper.kernel import ipc
from jobreaper.schedulers.htcondor import ad, notices
from jobreaper.state import user_folders
from tests.parsers import PARSERS

IMPOSTORS = {
    "link": lambda path, genuine: path.symlink_to(genuine),
    "fifo": lambda path, genuine: os.mkfifo(path),
    "folder": lambda path, genuine: path.mkdir(),
    "huge": lambda path, genuine: (path.touch(), os.truncate(path, 1 << 40)),
}
READERS = {
    "condor_ad": ad.read,
    "condor_notice": lambda path: next(notices.read_all()),
    "globus_state": lambda path: state._lines(path, os.getuid()),
}


@pytest.mark.parametrize("impostor", IMPOSTORS)
@pytest.mark.parametrize("kind", READERS)
def test_an_impostor_is_refused(tmp_path, mocker, kind, impostor):
    mocker.patch.object(notices, "FOLDER", str(tmp_path))
    mocker.patch.object(user_folders, "users", return_value=[os.getuid()])
    path = tmp_path / str(os.getuid()) / notices.name_for(1)
    path.parent.mkdir(0o700)
    path.write_bytes(PARSERS[kind][1][0])
    assert READERS[kind](str(path))
    IMPOSTORS[impostor](path, path.rename(tmp_path / "genuine"))
    with pytest.raises((OSError, Failure, StopIteration)):
        READERS[kind](str(path))
    path.rmdir() if impostor == "folder" else path.unlink()


@pytest.mark.parametrize("impostor", IMPOSTORS)
def test_a_managers_conf_is_read_only_if_it_is_small_and_public(tmp_path, impostor):
    (tmp_path / "secret").write_text("-type pbs")
    (tmp_path / "secret").chmod(0o600)
    IMPOSTORS[impostor](tmp_path / "conf", tmp_path / "secret")
    with pytest.raises(Failure, match="not a small file that everyone may read"):
        manager.service([manager.PROGRAM, "-conf", str(tmp_path / "conf")], [], "ana")


def test_a_drop_box_goes_however_deep_its_folders_are(tmp_path):
    box = tmp_path / "outer/box"
    subprocess.run(["mkdir", "-p", f"{box}{'/a' * 1500}"], check=True)
    try:
        user_folders.remove(str(box))
        assert not box.exists()
    finally:
        subprocess.run(["rm", "-r", box.parent], check=True)


def test_large_sets_of_semaphores_are_not_gone_through(mocker):
    uid = os.getuid()
    sets = [{"semid": n, "nsems": size, "ctime": 1} for n, size in enumerate((32000, 3000, 3000))]
    mocker.patch.object(ipc, "_table", lambda kind, uid: sets * (kind == "sem"))
    mocker.patch.object(ipc, "_files", return_value=[])
    call = mocker.patch("jobreaper.kernel.libc.call", return_value=0)
    assert ([each.name for each in ipc.of_user(uid, 0)], call.call_count) == (["1"], 3000)
    with pytest.raises(OSError, match="too many"):
        ipc.of_user(uid, 0, complete=True)
