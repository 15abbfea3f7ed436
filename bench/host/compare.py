"""One row of a table: `WORK ROUNDS LIMIT POLICY OTHER_POLICY COMMAND...`. Exits 1 if it is missed.

This is a small program of its own, as a child's peak memory is at least that of its parent.
Its caller has just run both sides, to compare their answers.
"""

import sys
from functools import partial

from measure import JOBREAPER, Table, in_turns, timed

work, rounds, limit, ours, yardstick, *command = sys.argv[1:]
sides = (partial(timed, JOBREAPER, *command, "--policy", each) for each in (ours, yardstick))
table = Table()
table.row(work, *in_turns(int(rounds), *sides, is_warm=True), float(limit))
sys.exit(int(table.missed))
