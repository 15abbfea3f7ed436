"""`terminate_method`, which runs as the job's owner: hand the job over, or end it from here.

It exits 0 once the job is in good hands. Anything else sets off the `|| kill` behind it.
"""

from __future__ import annotations

import os
import sys

from jobreaper.schedulers.sge import handover


def main(arguments: list[str]) -> int:
    path = os.environ.get("SGE_JOB_SPOOL_DIR")
    if not path or not arguments or not arguments[0].isdigit():
        print("Grid Engine runs this, as: terminate_method $job_pid", file=sys.stderr)
        return 2
    answer = handover.ask(path)
    if answer in (handover.TAKEN, handover.DONE):
        return 0 if answer == handover.TAKEN else 1
    from jobreaper.schedulers.sge import method_alone  # the whole library, under the job's limits

    return method_alone.terminate(path, int(arguments[0]), recorded=answer == handover.OBSERVING)
