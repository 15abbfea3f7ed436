import os
import signal

import pytest

from jobreaper.kernel import children


@pytest.fixture(autouse=True)
def fault_log(monkeypatch, tmp_path):
    """Gives what a child logs, once it has. A FIFO, as a child closes what it inherits."""
    os.mkfifo(path := tmp_path / "log")
    reader = os.open(path, os.O_RDWR)
    monkeypatch.setattr(children, "log_fault", path.write_text)
    yield (
        lambda seconds: (
            os.read(reader, 9999).decode() if children.has_input(reader, seconds) else ""
        )
    )
    os.close(reader)


def test_a_result_comes_back_whatever_its_size():
    assert children.within(60, lambda: {"text": "x" * 300_000}) == {"text": "x" * 300_000}


def test_a_child_is_waited_for_at_once_or_at_the_end_of_the_outermost_block():
    def is_unwaited(pid):
        return os.path.exists(f"/proc/{pid}")

    assert not is_unwaited(children.within(5, os.getpid))
    with children.waiting_later():
        with children.waiting_later():
            pid = children.within(5, os.getpid)
        assert is_unwaited(pid)
    assert not is_unwaited(pid)


def test_work_that_hangs_is_left_behind():
    with pytest.raises(TimeoutError):
        children.within(0.05, signal.pause)


def test_work_that_fails_says_why():
    with pytest.raises(OSError, match="ZeroDivisionError"):
        children.within(60, lambda: 1 / 0)


def test_a_programming_error_is_logged_though_the_caller_may_go_on(fault_log):
    """Case E10."""
    with pytest.raises(children.Fault):
        children.within(60, lambda: {}["typo"])
    assert "KeyError: 'typo'" in fault_log(60)


def test_a_programming_error_in_detached_work_is_logged(fault_log):
    children.detach(lambda: {}["typo"])
    assert "test_children.py" in fault_log(60)


def test_a_failure_of_the_system_is_no_fault_of_ours(fault_log):
    with pytest.raises(OSError, match="FileNotFoundError") as raised:
        children.within(60, lambda: os.stat(""))
    assert not isinstance(raised.value, children.Fault) and fault_log(0) == ""
