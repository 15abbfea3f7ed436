"""Programs that write to the archive that their argument names."""

import itertools
import os
import signal
import sys

import sqlalchemy

from jobreaper import archive
from jobreaper.archive import finding, storing
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from tests.archive.samples import copy, copy_of, events, sql

POLICY = Policy(archive=sys.argv[1], archive_expire_after=1e10)


def store_when_told():
    print("ready", flush=True)
    input()
    with archive.opened(POLICY, to_write=True) as db:
        new = 0
        for job_id in range(30):
            new += storing.store(db, [copy_of(events(job_id)[:3])], node="n", cursor="1").new
            storing.store(db, [copy(job_id)], node="n", cursor="2")
    print(new, flush=True)


def die_at_each_statement():
    """For each step, prints how each try ended, and what the archive then held."""
    running = [copy_of(events(1)[:3])]
    for copies, cursor in ((None, ""), (running, "1"), ([copy(1), copy(2)], "2")):
        for last in itertools.count():
            if not (child := os.fork()):
                _die_at(last)
                with archive.opened(POLICY, to_write=True) as db:
                    if copies:
                        storing.store(db, copies, node="n", cursor=cursor)
                os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if status != -signal.SIGKILL:
                break
            print(status, _held(), flush=True)
    print(status, _held())


def _die_at(last):
    numbers = itertools.count()

    def count(*arguments):
        if next(numbers) == last:
            os.kill(os.getpid(), signal.SIGKILL)

    sqlalchemy.event.listen(sqlalchemy.engine.Engine, "after_cursor_execute", count)


def _held():
    try:
        with archive.opened(POLICY) as db:
            cursor = next((node.cursor for node in finding.nodes(db).values()), None)
            [(ended,)] = sql(db, "SELECT count(ended) FROM jobs")
            [(left,)] = sql(db, "SELECT count(*) FROM stored_leftovers")
    except Failure as failure:
        return "no archive" if "there is none yet" in str(failure) else failure
    return f"cursor {cursor}, {ended} ended, {left} leftovers"
