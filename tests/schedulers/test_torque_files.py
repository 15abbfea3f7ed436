"""What the names in `mom_priv/jobs` say of a job."""

import errno
import os

import pytest

from jobreaper.schedulers.pbs import moms

LONG_ID = "16." + "long." * 14 + "example"


@pytest.fixture
def has_files(tmp_path):
    def among(names, label):
        (tmp_path / "jobs").mkdir()
        for name in names:
            (tmp_path / "jobs" / name).touch()
        return moms.has_files(str(tmp_path), label)

    return among


@pytest.fixture
def unlistable(monkeypatch):
    """As the folder is to all but root."""

    def refuse(path):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    monkeypatch.setattr(moms.os, "listdir", refuse)


OWN_FILES = [
    ("16.server", "16.server.JB"),
    ("16.server", "16.server.TK"),
    ("16", "16.JB"),
    ("16[3].server", "16-3.server.JB"),
    pytest.param("16[3].server", "16[3].server.JB", id="OpenPBS"),
    pytest.param(LONG_ID, f"{LONG_ID[:61]}.JB", id="cut short"),
    pytest.param(LONG_ID, f"{LONG_ID}.JB", id="not cut short"),
]
OTHERS_FILES = ["1.server.JB", "160.server.SC", "16-30.server.JB", "16[4].server.TK"]


@pytest.mark.parametrize(("label", "name"), [*OWN_FILES, ("16.server", "16.server15003.JB")])
def test_a_file_of_its_own_counts_whatever_else_is_there(has_files, label, name):
    assert has_files([name, "core", *OTHERS_FILES], label)


@pytest.mark.parametrize("label", ["16.server", "16[3].server", "16"])
@pytest.mark.parametrize("names", [[], OTHERS_FILES])
def test_a_job_is_gone_if_every_name_is_another_jobs(has_files, names, label):
    assert not has_files(names, label)


def test_where_ids_have_no_server_the_names_need_none(has_files):
    assert not has_files(["17.JB", "16-4.JB"], "16[3]")


@pytest.mark.parametrize(
    "name",
    [
        "1234567_1234.server.JB",
        "1234567[].server.JB",
        "1234567-123.JB",
        "1234567[123.JB",
        "a3f09c.JB",
        "7",
    ],
)
def test_a_name_that_is_not_understood_may_be_the_jobs(has_files, name):
    with pytest.raises(OSError, match="cannot tell which job") as error:
        has_files([name, *OTHERS_FILES], "1234567[1234].server")
    assert repr(name) in str(error.value)


def test_a_missing_folder_is_not_an_empty_one(tmp_path):
    with pytest.raises(FileNotFoundError):
        moms.has_files(str(tmp_path), "16.server")


@pytest.mark.parametrize(("label", "name"), OWN_FILES)
def test_a_user_finds_the_jobs_file_by_its_name(has_files, unlistable, label, name):
    assert has_files([name], label)


def test_a_user_can_tell_that_a_job_is_gone(has_files, unlistable):
    assert not has_files(OTHERS_FILES, "16[3].server")


def test_a_user_cannot_rule_out_a_name_that_was_cut_short(has_files, unlistable):
    with pytest.raises(OSError, match="only root can tell"):
        has_files([f"{LONG_ID[:60]}x.JB"], LONG_ID)
