"""CPU time, rates and devices of real processes."""

import subprocess
import sys

import pytest

from jobreaper.kernel import proc
from jobreaper.lifecycle.measures import Measures
from jobreaper.model import ENDED, Fate, Verdict

BURN = "import time\nwhile time.process_time() < 0.3: pass\n"
THEN_REST = "print(flush=True); input()"


@pytest.fixture
def start():
    started = []

    def run(code):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen([sys.executable, "-c", code], **pipes))
        started[-1].stdout.readline()
        return proc.read(started[-1].pid)

    yield run
    for each in started:
        each.kill()
        each.communicate()


def test_a_childs_time_goes_to_the_parent_that_waited_for_it(start):
    parent = start(
        f"import subprocess; subprocess.run({[sys.executable, '-c', BURN]}); {THEN_REST}"
    )
    used = proc.cpu_used(parent.id)
    assert used.own < 0.25 < used.of_children
    assert proc.cpu_used(parent.id._replace(start=parent.start + 1)) is None


def test_one_that_has_worked_and_now_rests_has_no_rate_but_its_devices(start):
    process = start(f"{BURN}held = open('/dev/zero'); {THEN_REST}")
    verdict = Verdict(process, None, (), permit=object())
    for patterns, held in ((["/dev/zer*"], ["/dev/zero"]), (["/dev/no-such*"], [])):
        fields = Measures([verdict], patterns, within=60).of(Fate(verdict, ENDED))
        assert fields == {"cpu_rate": pytest.approx(0, abs=0.1), "devices": held}
    assert Measures([verdict], ["/dev/zer*"], within=0.5).of(Fate(verdict, ENDED)) == {}
