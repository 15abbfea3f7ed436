import signal

import pytest

from jobreaper.kernel import children


def test_a_result_comes_back_whatever_its_size():
    assert children.within(60, lambda: {"text": "x" * 300_000}) == {"text": "x" * 300_000}


def test_work_that_hangs_is_left_behind():
    with pytest.raises(TimeoutError):
        children.within(0.05, signal.pause)


def test_work_that_fails_says_why():
    with pytest.raises(OSError, match="ZeroDivisionError"):
        children.within(60, lambda: 1 / 0)
