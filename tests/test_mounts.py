"""The kernel's table of mounts, and kernels that do not tell which process serves a mount."""

import itertools

import pytest

from jobreaper.kernel import clock, fuse, proc
from jobreaper.model import Job, Process
from jobreaper.residue import mounts

TABLE = rb"""22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
40 22 0:50 / /home/ana/my\040data\134\012 rw shared:9 - fuse.sshfs h:/ rw,user_id=1001,group_id=7
41 22 0:51 / /home/ana/image rw - fuse.squashfuse squashfuse ro,user_id=1001,group_id=1001
42 22 0:52 / /home/ben/,user_id=1001, rw - fuse  rw,user_id=1002,group_id=1002
43 22 0:53 / /home/cy/image rw - fuse.squashfuse squashfuse ro,user_id=10011,group_id=1001
"""


@pytest.fixture(autouse=True)
def table(mocker):
    mocker.patch.object(proc, "read_table", return_value=TABLE)


def test_only_her_own_mounts_are_hers_whatever_the_paths_say():
    paths = [each.path for each in proc.fuse_mounts(1001)]
    assert paths == ["/home/ana/my data\\\n", "/home/ana/image"]


@pytest.mark.parametrize(
    ("servers", "command", "tie"),
    [
        ({7: {"0:51"}}, "squashfuse a.img /elsewhere", "server"),
        ({7: {"0:99"}}, "squashfuse a.img /home/ana/image", None),
        ({7: set()}, "squashfuse a.img /home/ana/image/", "command"),
        ({7: set()}, "squashfuse a.img ./image", "command"),
        ({7: set()}, "squashfuse a.img age", None),
        ({}, "ls /home/ana/image", None),
    ],
)
def test_a_command_line_counts_only_of_a_server_whose_mount_the_kernel_hides(
    mocker, servers, command, tie
):
    mocker.patch.object(fuse, "servers", return_value=servers)
    process = Process(7, 100)
    notes = mounts.served_by(Job("run", "1", 1001, "boot", 0), [process], {process.id: command})
    assert notes == ([f"mount {tie} 41 0:51 fuse.squashfuse /home/ana/image"] if tie else [])


@pytest.mark.parametrize("search", [fuse.servers, fuse.servers_and_helpers])
def test_the_search_for_servers_ends_in_time_however_many_descriptors_there_are(mocker, search):
    mocker.patch.object(clock, "now", side_effect=itertools.count())
    listdir = mocker.patch("os.listdir", return_value=[])
    assert search([Process(pid, 100, uid=1001) for pid in range(2, 500)]) == {}
    assert 0 < listdir.call_count < 5


@pytest.mark.parametrize("is_older", [False, True])
def test_a_relative_path_ties_no_other_mount_of_that_name(mocker, is_older):
    line = b"44 22 0:54 / /home/ana/job/image rw - fuse.squashfuse s ro,user_id=1001,group_id=7\n"
    proc.read_table.return_value = TABLE + line
    mocker.patch.object(fuse, "servers", return_value={7: set()})
    _, logins, own = proc.fuse_mounts(1001)
    job, process = Job("run", "1", 1001, "boot", 0), Process(7, 100)
    commands = {process.id: "squashfuse a.img image"}
    notes = mounts.served_by(job, [process], commands, [logins.key] * is_older)
    assert notes == [f"mount command {own.key}"] * is_older
