import sys

import pytest

from jobreaper.kernel import memory, proc
from jobreaper.reaping import login_search
from jobreaper.schedulers import marks
from tests.support import until

ENVIRONMENTS = [
    {b"JOB": b"first", b"JOBS": b"longer name", b"MY_JOB": b"likewise"},
    {b"OTHER": b"\nJOB=in a value", b"TASK": b"a=b\nc \xff"},
    {b"TASK": b"", b"JOB": b"last"},
    {},
]


@pytest.mark.parametrize("ahead", [True, False])
def test_only_the_variables_asked_for_are_read_ahead_or_not(spawn, mocker, ahead):
    mocker.patch.object(memory, "_BATCH", 3)
    mocker.patch.multiple(memory, _PATIENCE_EACH=20, _PATIENCE_IN_ALL=20)
    processes = [proc.read(spawn("/bin/sleep", "60", env=each).pid) for each in ENVIRONMENTS]
    until(lambda: all(memory.commands(processes).values()))  # each exec is over
    until(lambda: proc.now_ticks() > processes[-1].start)  # or it counts as younger
    one_by_one = mocker.spy(memory, "_read_each")
    if ahead:
        found = memory.EnvironmentsAhead([p.pid for p in processes], ["JOB", "TASK"]).of(processes)
    else:
        found = memory.environments(processes, ["JOB", "TASK"])
    assert [found[each.id] for each in processes] == [
        {"JOB": "first"},
        {"TASK": b"a=b\nc \xff".decode(proc.ENCODING, "surrogateescape")},
        {"TASK": "", "JOB": "last"},
        {},
    ]
    assert one_by_one.call_args.args[0] == ([] if ahead else processes)


def test_the_variables_of_many_processes_are_learnt_as_those_of_a_few(spawn, mocker):
    mocker.patch.object(login_search, "_MANY_PROCESSES", 1)
    mocker.patch.multiple(memory, _PATIENCE_EACH=20, _PATIENCE_IN_ALL=20)
    ahead = mocker.spy(memory, "EnvironmentsAhead")
    environments = [{"JOB_ID": "7"}, {}]
    processes = [proc.read(spawn("/bin/sleep", "60", env=each).pid) for each in environments]
    until(lambda: all(memory.commands(processes).values()))
    until(lambda: proc.now_ticks() > processes[-1].start)
    met = login_search.LoginSearch(())
    met.learn(processes)
    assert [each.marks for each in met.annotated(processes)] == [marks.of(environments[0]), ()]
    assert ahead.called and not met.unread


def test_a_process_whose_main_thread_has_exited_is_read_through_another(spawn, mocker):
    mocker.patch.multiple(memory, _PATIENCE_EACH=20, _PATIENCE_IN_ALL=20)
    program = """import ctypes, threading, time
threading.Thread(target=time.sleep, args=(99,)).start()
ctypes.CDLL(None).pthread_exit(None)"""
    child = spawn(sys.executable, "-c", program, env={"JOB": "7"})
    until(lambda: proc.basics(child.pid).state == "Z")
    process = proc.read(child.pid)
    assert memory.environments([process], ["JOB"]) == {process.id: {"JOB": "7"}}
    assert "pthread_exit" in memory.commands([process])[process.id]
