"""What a scheduler alone says of jobs. Each scheduler's `test_ends.py` asks it."""

import json
import shlex

# `why` would find the records of those that are wired. One interpreter, as its start costs most.
_ASK = """
import json, os, sys
from jobreaper.errors import Failure
from jobreaper.why import accounting

def told(ask, about):
    try:
        job = ask(about)
    except Failure as failure:
        return str(failure)
    return job and {**accounting.answer(job), "name": job.name, "nodes": job.nodes}

jobs = [told(accounting.look_up, label) for label in sys.argv[1:]]
print(json.dumps([jobs, told(accounting.latest_failure, os.getuid())]))
"""
LATEST_FAILURE = "her latest failure"


def answers(lab, jobs, where="ana@login"):
    """By the same keys. A text is why the scheduler could not be asked."""
    found, failure = json.loads(lab.run(where, f"python -I - {shlex.join(jobs.values())}", _ASK))
    return {**dict(zip(jobs, found)), LATEST_FAILURE: failure}


def told_causes(found, truths):
    """The ends of which it tells a cause, having checked that each is the true one."""
    told = {end: found[end]["cause"] for end in truths if found[end]["cause"] != "unknown"}
    assert told == {end: truths[end] for end in told}
    return set(told)
