"""Options and output that several commands share."""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from jobreaper import config, units
from jobreaper.config.policy import Policy
from jobreaper.errors import UsageError
from jobreaper.light_typing import Any, TypeVar
from jobreaper.report import nodes as folding
from jobreaper.report import text
from jobreaper.schedulers import base

Value = TypeVar("Value")

_PRINTED_AT_ONCE = 200


def add_policy(parser: argparse.ArgumentParser) -> None:
    meaning = f"read this and any conf.d beside it, in place of the policy in {config.FOLDER}"
    parser.add_argument("--policy", metavar="FILE", help=meaning)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_dry_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="say what would be done")


class _OneOrMore(argparse.Action):
    """One value stays a string, which is all that a node of an earlier release takes."""

    def __call__(
        self, parser: object, options: argparse.Namespace, value: Any, flag: object = None
    ) -> None:
        earlier = getattr(options, self.dest)
        if earlier is not None:
            value = [*([earlier] if isinstance(earlier, str) else earlier), value]
        setattr(options, self.dest, value)


def add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--spool", metavar="DIR", action=_OneOrMore, help="read only this spool; may be repeated"
    )
    add_nodes(parser, "read these nodes, over ssh, in place of this one")
    add_policy(parser)
    add_json(parser)


def add_nodes(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("-w", dest="nodes", metavar="NODES", action="append", help=meaning)


def nodes(options: argparse.Namespace) -> list[str]:
    return expand(options.nodes) if options.nodes else []


def expand(node_sets: list[str]) -> list[str]:
    from jobreaper.cluster import calls  # ClusterShell is slow to import

    return calls.expand(node_sets)


def gather(
    options: argparse.Namespace, request: dict[str, Any], policy: Policy
) -> tuple[Iterable[dict[str, Any]], int]:
    """The summaries that the nodes of `-w` have, newest first, and 1 if any did not answer."""
    from jobreaper.cluster import records
    from jobreaper.lifecycle import unseen_end

    asker = records.Asker(policy, complain, unseen_end.added_to_each)
    found = asker.summaries(nodes(options), request)
    complain_of(asker.unreached)
    return found, int(bool(asker.unreached))


def this_node() -> str:
    return os.uname().nodename


def words(listed: str) -> list[str]:
    """`a,b` or `a b`."""
    if not (found := listed.replace(",", " ").split()):
        raise argparse.ArgumentTypeError("it is empty")
    return found


def some_of(listed: str, choices: Sequence[str]) -> list[str]:
    chosen = words(listed.lower())
    if odd := [word for word in chosen if word not in choices]:
        raise argparse.ArgumentTypeError(f"{odd[0]!r} is not one of {', '.join(choices)}")
    return chosen


def jobs(label: str) -> dict[str, str]:
    """What the records call each job that a label stands for, by what its users call it."""
    others = (scheduler.recorded_labels(label.strip()) for scheduler in base.every())
    return next(filter(None, others), {label: label})


def one_job(label: str) -> tuple[str, str]:
    """As its users call it, and as the records do."""
    (first, recorded), *others = jobs(label).items()
    if others:
        raise UsageError(f"job {label} is an array, or has parts: name one, such as {first}")
    return first, recorded


def count(word: str) -> int:
    if not word.isdecimal():
        raise argparse.ArgumentTypeError(f"{word!r} is not a whole number")
    return int(word) if len(word.lstrip("0")) < len(str(sys.maxsize)) else sys.maxsize


def moment(word: str) -> float:
    from datetime import datetime  # few commands need it

    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(word).timestamp()
    try:
        if not word.strip().isdigit():
            return time.time() - units.seconds(word.strip())
    except units.UnitError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{word!r} is no time such as 12h, 7d or '2026-01-31 14:00'")


def complain(message: str) -> None:
    print(f"jobreaper: {text.escaped(message)}", file=sys.stderr)


def complain_of(failed: Mapping[str, str]) -> None:
    reasons = {node: folding.nameless(reason, node) for node, reason in sorted(failed.items())}
    for node_set, reason in folding.agreeing(reasons):
        complain(f"{node_set}: {failed.get(node_set, reason)}")


def say(line: str) -> None:
    print(text.escaped(line), flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_json_list(values: Iterable[object]) -> None:
    """As `print_json` for a list, of which only a part is in memory at a time."""
    before = "[\n"
    for some in batches(values, _PRINTED_AT_ONCE):
        print(before + json.dumps(some, indent=2)[2:-2], end="")
        before = ",\n"
    print("\n]" if before == ",\n" else "[]")


def batches(values: Iterable[Value], size: int) -> Iterator[list[Value]]:
    rest = iter(values)
    while batch := list(islice(rest, size)):
        yield batch


def print_json_rows(rows: Sequence[object]) -> None:
    """A list with one object a line, as indenting thousands of them takes seconds."""
    encode = json.JSONEncoder(check_circular=False).encode
    before = "[\n  "
    for some in batches(rows, _PRINTED_AT_ONCE):
        print(before + ",\n  ".join(map(encode, some)), end="")
        before = ",\n  "
    print("\n]" if rows else "[\n]")


def print_lines(lines: Iterable[str], *, fit: bool = False) -> None:
    """With `fit`, lines are cut to the terminal's width, as `ps` does."""
    width = os.get_terminal_size(1).columns if fit and os.isatty(1) else 0
    if width:
        lines = (line if len(line) <= width else f"{line[: width - 1]}>" for line in lines)
    print("".join([f"{line}\n" for line in lines]), end="")
