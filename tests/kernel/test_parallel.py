import time

from jobreaper.kernel import parallel


def test_work_that_advances_is_waited_for_but_not_for_ever():
    steps = []

    def work(count):
        for _ in range(count):
            steps.append(time.sleep(0.02))
        return count

    found = parallel.each([40, 10_000], work, quiet=0.4, in_all=2.5, progress=lambda: len(steps))
    assert found == {40: 40}


def test_work_that_stands_still_is_given_up():
    began = time.monotonic()
    assert parallel.each([0, 60], time.sleep, quiet=0.4, in_all=30) == {0: None}
    assert time.monotonic() - began < 15
