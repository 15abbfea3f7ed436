"""The lines that set TMPDIR in a job's ssh logins."""

import os
import subprocess

import pytest

from jobreaper.config.policy import Policy
from jobreaper.model import scratch_variables
from jobreaper.ssh import install, tmpdir


@pytest.fixture(params=["/bin/sh", "/bin/bash"])
def tmpdir_of(request):
    def run(folder, *, is_tmpdir=True, **more):
        forwarded = scratch_variables(str(folder), is_tmpdir=is_tmpdir)
        forwarded.pop("TMPDIR", "")
        command = [request.param, "-euc", f"{tmpdir.LINES}printenv TMPDIR || :"]
        env = {"PATH": os.defpath, **forwarded, **more}
        return subprocess.check_output(
            command, env=env, stdin=subprocess.DEVNULL, text=True
        ).strip()

    return run


def test_it_is_set_only_if_the_job_asks_and_nothing_else_has_set_it(tmpdir_of, tmp_path):
    (folder := tmp_path / "a b*").mkdir()
    assert tmpdir_of(folder) == str(folder)
    assert tmpdir_of(folder, TMPDIR="/own") == "/own"
    assert tmpdir_of("") == tmpdir_of(folder, is_tmpdir=False) == ""
    assert tmpdir_of(folder, is_tmpdir=False, JOBREAPER_TMPDIR=str(tmp_path)) == ""


def test_it_is_not_set_to_what_is_no_folder_of_hers(tmpdir_of, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    (tmp_path / "file").touch()
    anothers = "/"
    if os.geteuid() == 0:
        (anothers := tmp_path / "anothers").mkdir()
        os.chown(anothers, 2002, 2002)
    for path in (tmp_path / "missing", tmp_path / "link", tmp_path / "file", anothers):
        assert tmpdir_of(path) == ""


def test_the_shells_files_change_only_if_some_queue_asks():
    policy = Policy(scratch="/scratch")
    assert tmpdir.files_for(policy) == tmpdir.files_for(Policy(scratch_tmpdir=True)) == []
    assert tmpdir.files_for(policy._replace(queues=(("long", {"scratch_tmpdir": True}),)))


def test_a_command_by_ssh_gets_it_in_silence_and_uninstall_restores_the_files(tmp_path, mocker):
    profile, bashrc = tmp_path / "profile.d/jobreaper.sh", tmp_path / "bash.bashrc"
    bashrc.write_text(debians := '[ -z "$PS1" ] && return\nshopt -s checkwinsize\n')
    mocker.patch.object(tmpdir, "FILES", (str(profile), str(bashrc)))

    def wire(paths):
        for change in install._set_tmpdir(paths):
            change.make()

    wire(tmpdir.FILES)
    assert install._set_tmpdir(tmpdir.FILES) == []
    env = dict.fromkeys(("JOB_SCRATCH", "JOBREAPER_TMPDIR"), str(tmp_path))
    for path in (profile, bashrc):
        command = ["/bin/bash", "--norc", "-c", f'. {path}; printf %s "$TMPDIR"']
        assert subprocess.check_output(command, env=env, stderr=subprocess.STDOUT) == bytes(
            tmp_path
        )
    wire(())
    assert (profile.exists(), bashrc.read_text()) == (False, debians)
