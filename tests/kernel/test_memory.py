import pytest

from jobreaper.kernel import memory, proc
from tests.support import until

ENVIRONMENTS = [
    {b"JOB": b"first", b"JOBS": b"longer name", b"MY_JOB": b"likewise"},
    {b"OTHER": b"\nJOB=in a value", b"TASK": b"a=b\nc \xff"},
    {b"TASK": b"", b"JOB": b"last"},
    {},
]


@pytest.mark.parametrize("batch", [1, 200])
def test_only_the_variables_asked_for_are_read_in_batches_or_not(spawn, mocker, batch):
    mocker.patch.object(memory, "_BATCH", batch)
    mocker.patch.multiple(memory, _PATIENCE_EACH=20, _PATIENCE_IN_ALL=20)
    processes = [proc.read(spawn("/bin/sleep", "60", env=each).pid) for each in ENVIRONMENTS]
    until(lambda: all(memory.commands(processes).values()))  # each exec is over
    until(lambda: proc.now_ticks() > processes[-1].start)  # or it counts as younger
    one_by_one = mocker.spy(memory, "_read_each")
    found = memory.environments(processes, ["JOB", "TASK"])
    assert [found[each.id] for each in processes] == [
        {"JOB": "first"},
        {"TASK": b"a=b\nc \xff".decode(proc.ENCODING, "surrogateescape")},
        {"TASK": "", "JOB": "last"},
        {},
    ]
    assert one_by_one.called == (batch == 200)
