"""The entry point for the events of OpenPBS, on first nodes and sisters. It runs as root."""

from __future__ import annotations

import os
import signal
import sys

from jobreaper import config
from jobreaper.kernel import children
from jobreaper.lifecycle import job_start
from jobreaper.schedulers.openpbs import starting
from jobreaper.schedulers.openpbs.event import Answers, parse

_LIFETIME = 30


def main() -> None:
    event, pipe = parse(sys.stdin.buffer.read()), os.dup(1)
    children.isolate(keep=[pipe], lifetime=_LIFETIME)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # the main MOM has some blocked
    answers = Answers(pipe)
    policy, fault = config.load_for_hook()
    try:
        with children.waiting_later():
            event, afterwards = starting.completed(event), None
            if starting.starts_job(event):
                afterwards = starting.start_job(event, answers, policy, fault)
            elif event.kind == "launch":
                starting.start_task(event, answers, policy)
            elif event.kind == "attach":
                starting.attach(event)
            elif event.kind == "preterm" and event.first_node:
                starting.note_deletion(event)
            elif event.kind in ("preterm", "epilogue", "end"):
                from jobreaper.schedulers.openpbs import ending  # a start has no use for it

                ending.end_job(event, answers, policy, fault)
            answers.close()
        if afterwards:
            afterwards()
    except Exception as error:
        failure = f"{event.kind} of {event.label}: {error!r}"
        job_start.note_fault(None, policy, "hook_failed", failure)
        answers.close()  # a second try would only fail again
