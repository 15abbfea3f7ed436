"""A report as text for a terminal, and as CSV."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator

from jobreaper.report import text
from jobreaper.totals import wording
from jobreaper.totals.figures import Figures
from jobreaper.totals.summary import Row

_MOST_ROWS = 20
# Where a cell begins. In much of Europe a spreadsheet splits lines at semicolons.
_BEFORE_FORMULA = re.compile(r"(^|[;,])(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def lines(report: Row) -> Iterator[str]:
    sentences = [wording.headline(report), *wording.details(report), *wording.gaps(report)]
    yield wording.period(report)
    yield from map(text.escaped, sentences)
    others = (wording.shortened(e, _MOST_ROWS, "--json") for e in wording.other_tables(report))
    for table in (each for each in (wording.groups(report), *others) if each.rows):
        rows = [[*map(str.upper, table.head)], *table.rows, *filter(None, [table.total])]
        yield from ("", f"{table.title}:", *text.table(rows, right=table.numbers))
        yield from filter(None, [table.note])


def as_csv(report: Row) -> str:
    """A line for each group. What is not known is empty."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(fields := [*report["by"], *Figures._fields])
    writer.writerows([_cell(group[field]) for field in fields] for group in report["rows"])
    return output.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str):
        return _BEFORE_FORMULA.sub(r"\1'", text.escaped(value))
    return f"{value:f}".rstrip("0").rstrip(".") if isinstance(value, float) else value
