import os

import pytest

from jobreaper.kernel import cgroup, proc, scan
from jobreaper.model import Process, sample_of
from tests.support import until


def test_older_processes_are_not_read_unless_the_clock_has_been_set(spawn, mocker):
    older = spawn("sleep", "60")
    dated = os.stat(f"/proc/{older.pid}").st_ctime
    noted = scan.boot_time()
    until(lambda: scan.earliest_date(noted, proc.now_ticks()) > dated)
    since, younger = proc.now_ticks(), spawn("sleep", "60")
    basics = mocker.spy(proc, "basics")

    def look(boot_time):
        earliest = scan.earliest_date(boot_time, since)
        found = {each.pid for each in scan.processes({os.getuid()}, since, earliest=earliest)}
        return younger.pid in found, mocker.call(older.pid) in basics.call_args_list

    assert look(noted) == (True, False)
    assert look(noted + 3600) == (True, True)


def test_a_pid_that_a_stranger_got_after_a_crowd_was_listed_is_not_taken_for_a_member(
    spawn, mocker
):
    member, stranger = spawn("sleep", "60").pid, spawn("sleep", "60").pid
    lists = [[*[member] * 101, stranger], [member]]
    mocker.patch.object(cgroup, "direct_members", side_effect=lists)
    cgroups = {each.pid: each.cgroup for each in scan.processes(crowded=["/job"])}
    assert (cgroups[member], cgroups[stranger]) == ("/job", proc.cgroup_of(stranger))


@pytest.mark.parametrize("can_fork", [True, False])
def test_many_processes_are_each_read_once(spawn, mocker, can_fork):
    *in_jobs, in_none, in_none_too = (spawn("sleep", "60").pid for _ in range(6))
    members = {f"/job{pid}": [pid] for pid in in_jobs}
    mocker.patch.object(scan, "_WORTH_A_CHILD", 0)
    mocker.patch.object(scan, "_last_pass", [])
    mocker.patch.object(cgroup, "children_of", return_value=list(members))
    mocker.patch.object(cgroup, "direct_members", side_effect=members.get)
    fork = mocker.patch.object(os, "fork", side_effect=os.fork if can_fork else BlockingIOError)
    mocker.patch.object(cgroup, "is_freezer_used", return_value=False)
    found = scan.BriefPass(lambda process: process.cgroup in members).processes
    assert fork.called
    assert sorted((p.cgroup, [p.pid]) for p in found if p.is_brief) == sorted(members.items())
    whole = sorted((p.pid, p.uid, p.cgroup) for p in found if p.pid in (in_none, in_none_too))
    assert whole == [(p, os.getuid(), proc.cgroup_of(p)) for p in sorted((in_none, in_none_too))]


def test_a_pid_that_a_stranger_got_after_a_listing_began_has_its_own_cgroup(spawn, mocker):
    listed, strangers = [os.getpid()], []

    def members(path):
        began = proc.now_ticks()
        until(lambda: proc.now_ticks() > began)
        strangers.append(spawn("sleep", "60").pid)
        listed.append(strangers[0])
        return strangers

    mocker.patch.object(scan, "_last_pass", [])
    mocker.patch.object(scan, "all_pids", return_value=listed)
    mocker.patch.object(cgroup, "children_of", return_value=["/job"])
    mocker.patch.object(cgroup, "direct_members", side_effect=members)
    mocker.patch.object(cgroup, "is_freezer_used", return_value=False)
    found = {each.pid: each.cgroup for each in scan.BriefPass(lambda process: True).processes}
    assert found[strangers[0]] == proc.cgroup_of(os.getpid())


@pytest.mark.parametrize(
    ("row", "is_used"),
    [
        ("freezer\t6\t1\t1", False),
        ("freezer\t6\t12\t1", True),
        ("freezer\t0\t145\t1", False),
        ("", False),
    ],
)
def test_the_freezer_is_used_if_its_own_tree_has_a_second_cgroup(mocker, row, is_used):
    mocker.patch.object(proc, "read_file", return_value=f"cpu\t1\t4\t1\n{row}\n".encode())
    assert cgroup.is_freezer_used() == is_used


def test_where_the_freezer_is_used_a_listing_knows_it_of_all_that_it_reads_in_full(spawn, mocker):
    in_job, outside = spawn("sleep", "60").pid, spawn("sleep", "60").pid
    paths = {in_job: "/jobreaper-sge_7", outside: "/system"}
    members = {path: [pid] for pid, path in paths.items()}
    until(lambda: proc.now_ticks() > proc.identify(outside).start)
    mocker.patch.object(scan, "_last_pass", [])
    mocker.patch.object(scan, "all_pids", return_value=list(paths))
    mocker.patch.object(proc, "cgroups_of", lambda pid: (paths.get(pid, "/"), "freezer:/slurm"))
    mocker.patch.object(cgroup, "children_of", return_value=list(members))
    mocker.patch.object(cgroup, "direct_members", side_effect=members.get)
    mocker.patch.object(cgroup, "is_freezer_used", return_value=True)
    whole = scan.BriefPass(lambda process: True).complete(lambda process: False)
    assert [each.freezer for each in whole if each.pid in paths] == ["freezer:/slurm"] * 2


def test_a_crowds_sample_has_one_of_each_kind_and_a_few_are_all_in_it():
    ranks = [Process(pid, pid, ppid=9, name="rank") for pid in range(10, 210)]
    late = [Process(300, 300, ppid=9, name="tmux"), Process(301, 301, ppid=300, name="rank")]
    assert sample_of([*ranks, *late]) == [ranks[0], *late]
    assert sample_of(ranks[:100]) == ranks[:100]
