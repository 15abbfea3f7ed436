"""A `command` pattern that backtracks. tests/lab/test_upkeep.py has it on the real commands."""

import json

import pytest

pytestmark = pytest.mark.slow

SEARCH = """
import json, signal
from jobreaper.reaping.patterns import matcher
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGXCPU})
def found(line, uid):
    return matcher.is_found("(a+)+$", line, uid)
"""


def test_one_users_lines_leave_time_for_the_others(capped_code):
    printed = capped_code(f"""{SEARCH}
hers = [found("a" * 390 + f"!{{number}}", 1001) for number in range(13_000)]
print(json.dumps([list(set(hers)), found("aaa", 1002), found("b", 1002), matcher.doubts()]))
""")
    *answers, (doubt,) = json.loads(printed)
    assert answers == [[None], True, False] and "of uid 1001, so" in doubt


def test_many_uids_share_one_limit_also_with_lines_that_are_only_slow(capped_code):
    printed = capped_code(f"""{SEARCH}
print(json.dumps([found("a" * 17 + f"!{{uid}}", uid) for uid in range(13_000)]))
""")
    answers = json.loads(printed)
    assert (False in answers, True in answers, answers[-1]) == (True, False, None)


def test_a_sound_pattern_decides_a_crowd_and_leaves_the_signals_as_they_were(capped_code):
    printed = capped_code(f"""{SEARCH}
answers = {{found(f"solver --rank {{number}}", 1001) for number in range(13_000)}}
is_blocked = signal.SIGVTALRM in signal.pthread_sigmask(signal.SIG_BLOCK, [])
print(answers, is_blocked, signal.getsignal(signal.SIGVTALRM) == signal.SIG_DFL)
""")
    assert printed == "{False} True True\n"
