"""The processes that a record counts but has no room to list, each taken once."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from jobreaper.light_typing import NamedTuple
from jobreaper.model import ENDED, OBSERVED, SPARED, STUCK, Event

FATES = (ENDED, STUCK, SPARED, OBSERVED)


class Omitted(NamedTuple):
    """Processes that a record counts, but has no room to list."""

    fate: str
    owners_word: bool
    number: int
    rss_bytes: int | None = None
    cpu_rate: float | None = None


def once(
    events: Iterable[Event],
    omitted_by: Callable[[Event, list[Event]], list[Omitted]],
    counts: Callable[[Event], bool] = lambda leftover: True,
) -> list[Omitted]:
    """At least so many. Each run of the stages meets again what lives on, and may list others.

    `omitted_by` is given each of `_runs`. `counts` tells the listed ones of the same kind.
    """
    ended: list[Omitted] = []
    living: list[Omitted] = []
    fates: dict[tuple[int, int], str] = {}  # of those listed so far
    for reaped, before in _runs(events):
        shown = {
            (each["pid"], each["start"]): each["fate"]
            for each in before
            if each["event"] == "leftover" and counts(each)
        }
        living = _less(living, len(shown.keys() - fates.keys()))
        listed_earlier = sum(fates[each] != ENDED for each in fates.keys() - shown.keys())
        run = _less(omitted_by(reaped, before), listed_earlier)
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


def _runs(events: Iterable[Event]) -> Iterator[tuple[Event, list[Event]]]:
    """Each `reaped` event, with the events that led to it."""
    since_last: dict[tuple[str, bool], list[Event]] = defaultdict(list)
    for event in (each for each in events if each["event"] in ("terminate", "leftover", "reaped")):
        writer = (event.get("part", ""), bool(event.get("owners_word")))
        if event["event"] == "reaped":
            yield event, since_last.pop(writer, [])
        else:
            since_last[writer].append(event)


def by_counts(reaped: Event, before: list[Event]) -> list[Omitted]:
    """What one run has counted beyond what it listed."""
    shown = Counter(each["fate"] for each in before if each["event"] == "leftover")
    return [
        Omitted(fate, bool(reaped.get("owners_word")), reaped["fates"][fate] - shown[fate])
        for fate in FATES
        if reaped["fates"][fate] > shown[fate]
    ]
