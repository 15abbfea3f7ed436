"""A node's records, for a command that runs on another."""

from __future__ import annotations

from jobreaper import config
from jobreaper.cluster import Message
from jobreaper.spool import observed, reading


def answer(request: Message, complete: reading.Complete = iter) -> Message:
    """The whole records of one job, or summaries if the request names no job."""
    complaints: list[str] = []
    records = reading.each(request, config.load(request.get("policy")), complaints.append, complete)
    whole = request.get("job") is not None
    summary = observed.summary if request.get("would_end") else reading.summary
    found = [record.to_json() if whole else summary(record) for record in records]
    return {"records": found, "complaints": complaints}
