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
    """At least so many. Each run of the stages meets again what lives on, and may list others."""
    ended: list[Omitted] = []
    living: list[Omitted] = []
    fates: dict[tuple[int, int], str] = {}  # of those listed so far
    for reaped, before in _runs(record):
        shown = {
            (each["pid"], each["start"]): each["fate"]
            for each in before
            if each["event"] == "leftover" and _is_leak(each)
        }
        living = _less(living, len(shown.keys() - fates.keys()))
        listed_earlier = sum(fates[each] != ENDED for each in fates.keys() - shown.keys())
        run = _less(_omitted_by(reaped, before), listed_earlier)
        fates.update(shown)
        ended += (each for each in run if each.fate == ENDED)
        if _total(run) >= _total(living):
            living = [each for each in run if each.fate != ENDED]
        else:
            living = _less(living, _total([each for each in run if each.fate == ENDED]))
    return [*ended, *living]


def _total(groups: list[Omitted]) -> int:
    return sum(each.number for each in groups)


def _less(groups: list[Omitted], number: int) -> list[Omitted]:
    """Which ones are taken away is not known, and so neither is the memory of the rest."""
    rest = []
    for each in groups:
        if not number:
            rest.append(each)
        elif each.number > number:
            rest.append(Omitted(each.fate, each.owners_word, each.number - number))
        number = max(0, number - each.number)
    return rest


def _runs(record: Record) -> Iterator[tuple[Event, list[Event]]]:
    """Each `reaped` event, with the events that led to it."""
    since_last: dict[tuple[str, bool], list[Event]] = defaultdict(list)
    for event in record.of_kind("terminate", "leftover", "reaped"):
        writer = (event.get("part", ""), bool(event.get("owners_word")))
        if event["event"] == "reaped":
            yield event, since_last.pop(writer, [])
        else:
            since_last[writer].append(event)


def _omitted_by(reaped: Event, before: list[Event]) -> list[Omitted]:
    owners_word = bool(reaped.get("owners_word"))
    if fits(reaped.get("omitted_leaks"), _OMITTED_LEAKS):
        return [
            Omitted(each["fate"], owners_word, each["count"], each["rss_bytes"], each["cpu_rate"])
            for each in reaped["omitted_leaks"]
            if each["fate"] in FATES
        ]
    # There are only counts. If the run met the job's own tree, they do not tell what was a leak.
    shown = Counter(each["fate"] for each in before if each["event"] == "leftover")
    met_own_tree = any(not each.get("detached") for each in before)
    return [
        Omitted(fate, owners_word, reaped["fates"][fate] - shown[fate])
        for fate in ((STUCK,) if met_own_tree else FATES)
        if reaped["omitted"] and fate != SPARED and reaped["fates"][fate] > shown[fate]
    ]
