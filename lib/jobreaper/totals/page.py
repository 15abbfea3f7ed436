"""A report as one HTML file, which has no script and loads nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jobreaper import __version__
from jobreaper.spool import causes
from jobreaper.totals import charts, summary, wording
from jobreaper.totals.markup import Markup, tag
from jobreaper.totals.summary import Row

_MOST_ROWS = 20
_MOST_OTHER_ROWS = len(causes.ALL)
_MOST_DAYS = 62
_FATES = ("reaped", "observed", "spared", "stuck")
_KEY_FIGURES = {
    "jobs_that_left": "jobs left something",
    "processes": "processes left behind",
    "cpu_hours": "CPU hours after jobs' ends",
    "gb_hours": "GB hours after jobs' ends",
    "devices": "devices held",
}
_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
html { color: #1c2430; background: #fff; print-color-adjust: exact;
  font: 15px/1.5 system-ui, "Segoe UI", Helvetica, "Liberation Sans", Arial, sans-serif }
body { max-width: 58rem; margin: 0 auto; padding: 2.5rem 1.5rem }
header p, .note, footer, .figures span, .legend { color: #586274; font-size: .85rem }
header p { margin: 0 }
h1 { font: 1.75rem/1.28 Charter, Georgia, "Liberation Serif", serif; margin: .5rem 0 1.4rem }
h2 { font-size: 1.1rem; margin: 2.2rem 0 .6rem; break-after: avoid }
h3, figcaption { font-size: .9rem; font-weight: 600; margin: 0 0 .4rem }
p { margin: .6rem 0 }
ul { margin: 0; padding-left: 1.1rem; font-size: .9rem; overflow-wrap: anywhere }
.figures { display: flex; flex-wrap: wrap; gap: .6rem 2rem; justify-content: space-between;
  padding: .9rem 0; border: solid #d5dae2; border-width: 1px 0; margin-bottom: 1rem }
.figures b { display: block; font-size: 1.6rem; line-height: 1.2 }
aside { background: #fdf7e7; border-left: 3px solid #d99a1c; padding: .7rem 1rem; margin: 1rem 0 }
.charts { display: grid; grid-template-columns: 1fr 1fr; gap: 1.3rem 2.4rem }
figure { margin: 0 }
figure > svg { display: block; width: 100%; font-size: 11px; fill: #586274 }
svg .name { fill: #1c2430; font-size: 12px }
svg line { stroke: #e3e7ed }
svg .base { stroke: #8b94a3 }
.legend { margin: 0 0 .7rem; break-after: avoid }
.legend svg { width: .7rem; height: .7rem; margin-right: .35rem }
.legend span { margin-right: 1.1rem; white-space: nowrap }
.reaped { fill: #2f6fae } .observed { fill: #eba937 } .spared { fill: #a9cfc4 }
.stuck { fill: #a8231f } .cpu_hours, .jobs { fill: #4d5a70 } .unknown { fill: #eceef2 }
.scrolls { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-size: .85rem }
th, td { padding: .2rem 0 .2rem .8rem; text-align: left; vertical-align: baseline }
th:first-child, td:first-child { padding-left: 0 }
th { border-bottom: 1px solid #1c2430; font-weight: 600; vertical-align: bottom; line-height: 1.2 }
td { border-bottom: 1px solid #e3e7ed; overflow-wrap: anywhere; min-width: 6.5em }
td.number, th.number { text-align: right; font-variant-numeric: tabular-nums; min-width: 0 }
td.number { white-space: nowrap }
td.number + td:not(.number), th.number + th:not(.number) { padding-left: 1.8rem }
.nothing { color: #8b94a3 }
.total td { font-weight: 600; border-top: 1px solid #1c2430; border-bottom: 0 }
footer { margin-top: 2.5rem; padding-top: .6rem; border-top: 1px solid #d5dae2 }
figure, tr, aside, footer, .table { break-inside: avoid }
@media screen and (max-width: 40rem) {
  .charts { grid-template-columns: 1fr } h1 { font-size: 1.4rem }
  .figures { display: grid; grid-template-columns: 1fr 1fr } }
@page { margin: 13mm 16mm }
@media print { html { font-size: 9pt } body { max-width: none; padding: 0 }
  h1 { margin-bottom: .8rem } h2, footer { margin-top: 1.2rem } .charts { row-gap: .6rem }
  .scrolls { overflow: visible } }
</style>
"""
_METHOD = (
    "A job counts in the period in which it ended, once, however many nodes it had. Hours are"
    " what its leftovers were measured to use after that, up to the last look at them; nothing is"
    " extrapolated, so the latest days may yet grow."
    " A GB hour is one GB of resident memory for an hour. Reaped processes were ended"
    " by jobreaper. Observed ones were left to run, as it was set only to watch. Spared ones are"
    " allowed by the site's policy. Stuck ones outlived KILL."
)


def as_html(report: Row, title: str) -> str:
    period = wording.period(report)
    most = _MOST_DAYS if report["by"] == ["day"] else _MOST_ROWS
    tables = [
        wording.shortened(wording.groups(report), most, "the CSV report"),
        *(
            wording.shortened(e, _MOST_OTHER_ROWS, "the JSON report")
            for e in wording.other_tables(report)
        ),
    ]
    body = tag(
        "body",
        tag("header", tag("p", tag("b", title), f" \N{MIDDLE DOT} {period}")),
        tag("h1", wording.headline(report)),
        *_overview(report),
        *_trend(report),
        *_offenders(report),
        *(_table(table) for table in tables if table.rows),
        tag("footer", tag("p", f"{_METHOD} Made by jobreaper {__version__}.")),
    )
    return f"{_HEAD}{tag('title', f'{title}, {period}')}{body}</html>\n"


def _overview(report: Row) -> Iterator[Markup]:
    total = report["total"]
    if total["processes"] is not None:
        figures = (
            tag("div", tag("b", _figure(total[field])), tag("span", words))
            for field, words in _KEY_FIGURES.items()
        )
        yield tag("div", *figures, class_="figures")
    if details := [tag("li", sentence) for sentence in wording.details(report)]:
        yield tag("ul", *details)
    if gaps := [tag("li", gap) for gap in wording.gaps(report)]:
        yield tag("aside", tag("h3", "What this report does not cover"), tag("ul", *gaps))


def _figure(value: float | None) -> str:
    return "not known" if value is None else wording.number(value)


def _trend(report: Row) -> Iterator[Markup]:
    """The first two of these that have something to show."""
    days = report["days"]
    choices = (
        ("processes", _FATES, "Processes left behind"),
        ("cpu_hours", ["cpu_hours"], "CPU hours that they used"),
        ("jobs", ["jobs"], "Jobs that ended"),
    )
    if shown := [choice for choice in choices if report["total"][choice[0]]][:2]:
        figures = [_captioned(title, charts.trend(days, each, title)) for _, each, title in shown]
        has_gaps = any(day[field] is None for day in days for field, _, _ in shown)
        yield _charts("By the day on which the job ended", figures, report, has_gaps=has_gaps)


def _offenders(report: Row) -> Iterator[Markup]:
    figures = []
    for key in ("user", "program"):
        for field, fields, words in (
            ("processes", _FATES, "processes left behind"),
            ("cpu_hours", ["cpu_hours"], "CPU hours"),
        ):
            if most := summary.most_of(report[f"top_{key}s"], field):
                title = f"{key.capitalize()}s, by {words}"
                figures.append(_captioned(title, charts.ranking(most, key, fields, title)))
    if figures:
        yield _charts("Who and what left the most", figures, report, has_gaps=False)


def _captioned(title: str, chart: Markup) -> Markup:
    return tag("figure", tag("figcaption", title), chart)


def _charts(title: str, figures: Sequence[Markup], report: Row, *, has_gaps: bool) -> Markup:
    colours = {fate: fate for fate in _FATES if report["total"][fate]}
    colours.update({"unknown": "not known"} if has_gaps else {})
    legend = (
        tag("span", tag("svg", tag("rect", width="100%", height="100%", class_=colour)), words)
        for colour, words in colours.items()
    )
    return tag(
        "section",
        tag("h2", title),
        tag("p", *legend, class_="legend"),
        tag("div", *figures, class_="charts"),
    )


def _table(table: wording.Table) -> Markup:
    def row(kind: str, cells: Sequence[str], style: str | None = None) -> Markup:
        return tag("tr", *(cell(kind, *each) for each in enumerate(cells)), class_=style)

    def cell(kind: str, column: int, words: str) -> Markup:
        if column not in table.numbers:
            return tag(kind, words)
        is_nothing = words in ("0", wording.NOT_KNOWN)
        return tag(kind, words, class_="number nothing" if is_nothing else "number")

    rows = [row("td", cells) for cells in table.rows]
    rows += [row("td", table.total, "total")] * bool(table.total)
    whole = tag("table", tag("thead", row("th", table.head)), tag("tbody", *rows))
    note = [tag("p", table.note, class_="note")] * bool(table.note)
    parts = (tag("h2", table.title), tag("div", whole, class_="scrolls"), *note)
    return tag("section", *parts, class_="table")
