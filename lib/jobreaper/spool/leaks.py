"""Which of the processes in a record the job has left behind."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from jobreaper.light_typing import NamedTuple
from jobreaper.model import ENDED, SPARED, STUCK, Event, is_leak
from jobreaper.spool.record import FATES, NUMBER, Record, fits

_OMITTED_LEAKS = [{"fate": str, "count": int, "rss_bytes": int, "cpu_rate": (*NUMBER, type(None))}]


class Omitted(NamedTuple):
    """Processes that a record counts, but has no room to list."""

    fate: str
    owners_word: bool
    number: int
    rss_bytes: int | None = None
    cpu_rate: float | None = None


def listed(record: Record) -> list[Event]:
    return [
        each
        for each in record.leftovers()
        if each["fate"] in FATES
        and is_leak(
            STUCK if each.get("was_stuck") else each["fate"],
            detached=each["detached"],
            by_entry="spare" in each,
        )
    ]


def omitted(record: Record) -> list[Omitted]:
    """One that lives on is met again by the next run of the stages, and must not count twice."""
    ended: list[Omitted] = []
    living: list[Omitted] = []
    for run in _omitted_by_run(record):
        ended += (each for each in run if each.fate == ENDED)
        if _total(run) >= _total(living):
            living = [each for each in run if each.fate != ENDED]
        else:
            living = _less(living, _total([each for each in run if each.fate == ENDED]))
    return [*ended, *living]


def _total(groups: list[Omitted]) -> int:
    return sum(each.number for each in groups)


def _less(groups: list[Omitted], gone: int) -> list[Omitted]:
    """Which of them have gone is not known, and so neither is the memory of the rest."""
    rest = []
    for each in groups:
        if each.number > gone:
            rest.append(Omitted(each.fate, each.owners_word, each.number - gone) if gone else each)
        gone = max(0, gone - each.number)
    return rest


def _omitted_by_run(record: Record) -> Iterator[list[Omitted]]:
    since_last: dict[tuple[str, bool], list[Event]] = defaultdict(list)
    for event in record.of_kind("terminate", "leftover", "reaped"):
        writer = (event.get("part", ""), bool(event.get("owners_word")))
        if event["event"] != "reaped":
            since_last[writer].append(event)
            continue
        before = since_last.pop(writer, [])
        if fits(told := event.get("omitted_leaks"), _OMITTED_LEAKS):
            yield [
                Omitted(each["fate"], writer[1], each["count"], each["rss_bytes"], each["cpu_rate"])
                for each in told or ()
                if each["fate"] in FATES
            ]
        elif event["omitted"]:
            yield _by_counts(event, before)


def _by_counts(reaped: Event, before: list[Event]) -> list[Omitted]:
    """For a run that gave no `omitted_leaks`. One that met the job's own tree tells too little."""
    shown = Counter(each["fate"] for each in before if each["event"] == "leftover")
    met_own_tree = any(not each.get("detached") for each in before)
    return [
        Omitted(fate, bool(reaped.get("owners_word")), reaped["fates"][fate] - shown[fate])
        for fate in ((STUCK,) if met_own_tree else FATES)
        if fate != SPARED and reaped["fates"][fate] > shown[fate]
    ]
