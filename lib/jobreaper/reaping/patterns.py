"""Looks for the policy's `command` patterns in command lines, in a bounded time.

A pattern such as `(a+)+$` can take years on a line of a user's choosing. The limits are in CPU
seconds, and hold for all that one command or hook does.
"""

from __future__ import annotations

import re
import time
from collections import defaultdict
from functools import partial

from jobreaper.kernel import cpu_limit

_EACH_LINE = 0.05
# So that one user's lines leave time for the others'.
_EACH_PATTERN_AND_USER = 0.25
_IN_ALL = 2.0
# A quicker search counts towards neither, or a sound pattern would run out on a crowded node.
_QUICK = 0.001
_MOST_QUICK_ANSWERS = 10_000  # that are kept, as many processes have the same line


class Matcher:
    def __init__(self) -> None:
        self._answers: dict[tuple[str, str], bool | None] = {}  # by pattern and line
        self._spent: dict[tuple[str, int], float] = defaultdict(float)  # by pattern and uid
        self._spent_in_all = 0.0
        self._undecided: dict[str, set[int]] = defaultdict(set)  # uids, by pattern

    def is_found(self, pattern: str, line: str, uid: int) -> bool | None:
        """None is not known. The line is that of a process of this user's."""
        answer = self._answer(pattern, line, uid)
        if answer is None:
            self._undecided[pattern].add(uid)
        return answer

    def doubts(self) -> list[str]:
        return [
            f"the policy's pattern '{pattern}' takes too long on command lines of uid"
            f" {', '.join(map(str, sorted(uids)))}, so they count as spared by it, and as breaking"
            " no rule; rewrite it without nested repeats"
            for pattern, uids in self._undecided.items()
        ]

    def _answer(self, pattern: str, line: str, uid: int) -> bool | None:
        if (pattern, line) in self._answers:
            return self._answers[pattern, line]
        if self._spent[pattern, uid] > _EACH_PATTERN_AND_USER or self._spent_in_all > _IN_ALL:
            return None
        search = partial(re.compile(pattern).search, line)
        began = time.thread_time()
        try:
            answer = cpu_limit.within(_EACH_LINE, search) is not None
        except TimeoutError:
            answer = None
        if (seconds := time.thread_time() - began) > _QUICK:
            self._spent[pattern, uid] += seconds
            self._spent_in_all += seconds
        if seconds > _QUICK or len(self._answers) < _MOST_QUICK_ANSWERS:
            self._answers[pattern, line] = answer
        return answer


matcher = Matcher()
