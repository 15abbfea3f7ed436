"""Keep what the scheduler says of jobs that have just ended, before it forgets them."""

from __future__ import annotations

import time
from itertools import islice

from jobreaper import files
from jobreaper.lifecycle import owner_report
from jobreaper.spool import answers, reading
from jobreaper.spool.record import ENDED
from jobreaper.sweep import Sweep

LATELY = 1800.0  # seconds for which an end is asked about
_BATCH = 200


def keep(sweep: Sweep) -> None:
    spool = sweep.policy.spool
    if sweep.dry_run:
        return
    recent = reading.newest([spool], lambda complaint: None, since=time.time() - LATELY)
    ended = (record for record in recent if record.state() == ENDED)
    questioner = answers.Questioner()
    while (batch := list(islice(ended, _BATCH))) and not files.writable_by_others(spool):
        told = questioner.answers(batch)
        news = [r.path for r in batch if r.path in told and told[r.path] not in r.of_kind("answer")]
        for path in news:
            answers.keep(path, told[path])
        owner_report.refresh_copies(news, sweep.policy)
