"""The rows of `ps` for monitors: one line for NHC or Nagios, a textfile for Prometheus."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from jobreaper import files
from jobreaper.light_typing import TYPE_CHECKING
from jobreaper.ps.listing import Row
from jobreaper.ps.table import ROGUE, VERDICTS
from jobreaper.report import text
from jobreaper.spool import causes

if TYPE_CHECKING:
    from jobreaper.state.counters import Counters

_MAX_SERIES = 100
_NAMED_IN_LINE = 5
_MAX_BYTES = 16 << 20

_Series = Sequence[tuple[Mapping[str, str], int]]  # labels, and their value


def check_line(
    found: Sequence[Row],
    noun: str,
    unknown: int,
    unreached: Sequence[str],
    *,
    with_nodes: bool,
    spared: int = 0,
) -> str:
    """`unknown` counts the processes of which nobody could say whether their job runs."""
    doubt = f"; {unknown} unknown, as the scheduler could not say" if unknown else ""
    doubt += f"; {spared} spared" if spared else ""
    count = text.counted(len(found), f"{noun}process", f"{noun}processes")
    if not found and not unreached:
        return f"OK: {count}{doubt} | processes=0"
    details = [
        ("on", [each["node"] for each in found if with_nodes]),
        ("job", [f"{each['job']} ({each['user']})" for each in found if each["job"]]),
        ("holding", [device for each in found for device in each["devices"]]),
        ("stuck", [str(each["pid"]) for each in found if each["stuck"]]),
        ("not reached:", list(unreached)),
    ]
    told = "".join(f"; {word} {_some(names)}" for word, names in details if names)
    return f"WARNING: {count}{text.escaped(told).replace('|', '?')}{doubt} | processes={len(found)}"


def write(
    path: str, rows: Sequence[Row], doubts: Sequence[str], counters: Counters | None = None
) -> None:
    rogues = [each for each in rows if each["verdict"] == ROGUE]
    verdicts = Counter(each["verdict"] for each in rows)
    kinds = Counter((each["job"], each["user"], each["name"]) for each in rogues)
    entries = Counter(each["spare"] for each in rows if each["spare"])
    devices = Counter(device for each in rogues for device in each["devices"])
    lines = [
        *_gauge(
            "processes", "Processes by verdict.", [({"verdict": v}, verdicts[v]) for v in VERDICTS]
        ),
        *_gauge(
            "rogue_processes",
            f"Processes of finished jobs; the {_MAX_SERIES} most common kinds.",
            [
                (dict(zip(("job_id", "user", "name"), kind)), n)
                for kind, n in kinds.most_common(_MAX_SERIES)
            ],
        ),
        *_gauge(
            "rogue_device_holders",
            "Rogues that hold a device open.",
            [({"device": device}, n) for device, n in devices.most_common(_MAX_SERIES)],
        ),
        *_gauge(
            "rogue_memory_bytes",
            "Resident memory of rogues.",
            [({}, sum(r["rss_bytes"] for r in rogues))],
        ),
        *_gauge(
            "spared_processes",
            "Processes of finished jobs that an entry of the policy spares.",
            [({"entry": name}, n) for name, n in entries.most_common(_MAX_SERIES)],
        ),
        *_gauge(
            "stuck_processes",
            "Processes in a wait that does not end.",
            [({}, sum(p["stuck"] for p in rows))],
        ),
        *_gauge(
            "scheduler_unknown", "1 if the scheduler could not be asked.", [({}, int(bool(doubts)))]
        ),
        *_of_policy(is_broken=False),
        *_gauge("last_sweep_timestamp_seconds", "When this was written.", [({}, int(time.time()))]),
        *(_counters(counters) if counters else ()),
    ]
    _replace(path, lines)


def show_broken_policy(path: str) -> None:
    """The other figures stay those of the last sweep, with its time."""
    lines = []
    with suppress(FileNotFoundError):
        lines = files.read_plain(path, _MAX_BYTES).decode(errors="replace").split("\n")[:-1]
    stale = set(_of_policy(is_broken=False)) | set(_of_policy(is_broken=True))
    _replace(path, [*(line for line in lines if line not in stale), *_of_policy(is_broken=True)])


def _of_policy(*, is_broken: bool) -> Iterator[str]:
    meaning = "1 if the policy is broken, so that hooks only observe."
    return _gauge("policy_broken", meaning, [({}, int(is_broken))])


def _replace(path: str, lines: Sequence[str]) -> None:
    # As root we would put a file in the place of /dev/null, or of the link /dev/stdout.
    is_device = os.path.dirname(os.path.abspath(path)) == "/dev"
    if is_device or (os.path.exists(path) and not os.path.isfile(path)):
        raise files.Refused(f"{path}: the metrics need a regular file, which is replaced each time")
    files.replace(path, "".join(f"{line}\n" for line in lines).encode())


def _counters(counters: Counters) -> Iterator[str]:
    # Prometheus sees no rise in a series that first appears with its first job.
    by_cause = [({"cause": cause}, counters.jobs.get(cause, 0)) for cause in causes.ALL]
    yield from _metric("counter", "jobs_total", "Ended jobs whose first node this was.", by_cause)
    yield from _metric(
        "counter",
        "reaped_processes_total",
        "Processes that were left behind, and reaped.",
        [({}, counters.reaped)],
    )


def _gauge(name: str, meaning: str, series: _Series) -> Iterator[str]:
    return _metric("gauge", name, meaning, series)


def _metric(kind: str, name: str, meaning: str, series: _Series) -> Iterator[str]:
    yield f"# HELP jobreaper_{name} {meaning}"
    yield f"# TYPE jobreaper_{name} {kind}"
    # Two names can look alike once escaped, and a repeated series spoils the whole file.
    totals: Counter[str] = Counter()
    for labels, value in series:
        totals[",".join(f'{key}="{_quoted(word)}"' for key, word in labels.items())] += value
    for pairs, value in totals.items():
        yield f"jobreaper_{name}{{{pairs}}} {value}" if pairs else f"jobreaper_{name} {value}"


def _quoted(word: str) -> str:
    return text.escaped(word).replace("\\", "\\\\").replace('"', '\\"')


def _some(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:_NAMED_IN_LINE]) + " ..." * (len(distinct) > _NAMED_IN_LINE)
