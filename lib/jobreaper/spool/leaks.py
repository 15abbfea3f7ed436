"""Which of the processes in a record the job has left behind."""

from __future__ import annotations

from jobreaper.model import SPARED, STUCK, Event, is_leak
from jobreaper.spool import omissions
from jobreaper.spool.omissions import Omitted
from jobreaper.spool.record import FATES, NUMBER, Record, fits

_OMITTED_LEAKS = [{"fate": str, "count": int, "rss_bytes": int, "cpu_rate": (*NUMBER, type(None))}]


def are_in(record: Record) -> bool:
    """For a listing, in which what was spared for any reason is of interest too."""
    is_spared = (each["detached"] and each["fate"] == SPARED for each in record.leftovers())
    return bool(listed(record) or omitted(record)) or any(is_spared)


def listed(record: Record) -> list[Event]:
    return list(filter(_is_leak, record.leftovers()))


def _is_leak(leftover: Event) -> bool:
    fate = STUCK if leftover.get("was_stuck") else leftover["fate"]
    by_entry = "spare" in leftover
    return fate in FATES and is_leak(fate, detached=leftover["detached"], by_entry=by_entry)


def omitted(record: Record) -> list[Omitted]:
    return omissions.once(record.events, _omitted_by, _is_leak)


def _omitted_by(reaped: Event, before: list[Event]) -> list[Omitted]:
    owners_word = bool(reaped.get("owners_word"))
    if fits(reaped.get("omitted_leaks"), _OMITTED_LEAKS):
        return [
            Omitted(each["fate"], owners_word, each["count"], each["rss_bytes"], each["cpu_rate"])
            for each in reaped["omitted_leaks"]
            if each["fate"] in FATES
        ]
    # There are only counts. If the run met the job's own tree, they do not tell what was a leak.
    met_own_tree = any(not each.get("detached") for each in before)
    return [
        each
        for each in omissions.by_counts(reaped, before)
        if reaped["omitted"] and each.fate != SPARED and (each.fate == STUCK or not met_own_tree)
    ]
