"""Users' words stay text in every form of the report."""

import csv
import io
import re
import time
from html.parser import HTMLParser

import pytest

from jobreaper.totals import wording
from tests.totals import made_up
from tests.totals.made_up import DAY, HOSTILE, HOUR, process, use

THEN = time.time() - HOUR
ELEMENTS = """html meta style title body header footer section aside div p b span h1 h2 h3 ul li
figure figcaption svg rect line text table thead tbody tr th td"""


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))

    def handle_data(self, text):
        self.text += text

    def bars(self, style):
        return [a for name, a in self.elements if a.get("class") == style and "x" in a]


@pytest.fixture
def hostile(spool):
    for hours, name in enumerate(reversed(HOSTILE), 1):
        left = (process(name, "observed"), use(name, "observed", hours, 1, [name]))
        spool.add(THEN, *left, owner=name, name=name, queue=name, node=name[:20], sender=name)


def test_the_page_runs_nothing_and_loads_nothing(hostile, report):
    source = report("--html", "--by", "queue,node", "--title", HOSTILE[2])
    page = Page(source)
    assert {name for name, _ in page.elements} <= set(ELEMENTS.split())
    attributes = {name for _, each in page.elements for name in each}
    assert not [name for name in attributes if re.match("on|src|href|style", name)]
    assert not re.search(r"url\(|@import|https?:", source)
    assert all(name in page.text for name in HOSTILE[:3])
    assert source.isascii()
    assert max(map(len, source.splitlines())) < 998  # the limit of mail


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_no_cell_is_a_formula(hostile, report, delimiter):
    output = report("--csv", "--by", "user,program")
    rows = list(csv.reader(io.StringIO(output), delimiter=delimiter))
    assert len(rows) == len(HOSTILE) + 1
    assert not [cell for row in rows for cell in row if re.match(r'[\s"]*[=+@-]', cell)]
    assert "'@SUM(1),'@SUM(1),,1,1," in output


def test_the_terminal_gets_no_control_characters(hostile, report):
    output = report("--by", "user,queue")
    assert all(line.isprintable() for line in output.split("\n"))
    assert r"\x1b]0;owned\x07" in output


def test_bars_are_in_proportion_and_a_day_without_records_is_shaded(spool, report):
    spool.add(THEN - DAY, process("a"), owner="one")
    spool.add(THEN, process("a"), process("a"), process("a"), owner="three")
    found, page = report("--json"), Page(report("--html"))
    first, second, most, least, _ = page.bars("reaped")
    assert float(second["height"]) == pytest.approx(3 * float(first["height"]), abs=0.2)
    assert float(most["width"]) == pytest.approx(3 * float(least["width"]), abs=0.2)
    assert len(page.bars("jobs")) == 2
    assert len(page.bars("unknown")) == 2 * (len(found["days"]) - 2)  # in both charts


def test_a_long_table_is_cut_only_on_the_page_and_says_so(spool, report):
    made_up.plausible(spool, jobs=300, nodes=30, days=5, until=THEN)
    assert "10 more rows in the CSV report." in report("--html", "--by", "node")
    assert len(report("--csv", "--by", "node").splitlines()) == 31
    assert len(re.findall(r"^node\d+ ", report("--by", "node"), re.MULTILINE)) == 30


def test_a_period_of_decades_begins_its_chart_at_the_first_record(spool, report):
    spool.add(THEN - 2 * DAY, process("a"))
    assert len(report("--json", "--since", "0001-01-02")["days"]) in (3, 4)


def test_a_small_amount_does_not_read_as_0():
    amounts = (None, 0, 0.0, 0.0004, 0.25, 12.34, 1234.5, 1234567)
    assert " ".join(map(wording.number, amounts)) == "- 0 0 <0.01 0.25 12.3 1,234 1,234,567"
