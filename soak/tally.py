"""The counts, with what was exempted from them and what was done to earn them.

All is printed as numbers under titles, so that the outputs of several runs can be added up.
"""

import re
from collections import Counter, defaultdict

SIGNALS, SURVIVORS, OUT, REQUEUED = "signals", "survivors", "out", "requeued"
RECORDS, CAUSES, ARCHIVE = "records", "causes", "archive"
COUNTS = {
    SIGNALS: "signals to bystanders",
    SURVIVORS: "survivors after one sweep",
    OUT: "queues or nodes out",
    REQUEUED: "jobs requeued or failed by us",
    RECORDS: "records lost or unreadable",
    CAUSES: "false causes",
    ARCHIVE: "records missing or doubled in the archive",
}
_TITLES = (
    *("runs", "jobs", "seconds", "queues", "endings", "extras"),
    *("faults", "examined", "exempt", "counts"),
)


class Tally:
    def __init__(self):
        self.numbers = defaultdict(Counter)  # by title, then by name
        self.numbers["counts"].update(dict.fromkeys(COUNTS.values(), 0))
        self.findings = []

    def count(self, title, name, number=1):
        self.numbers[title][name] += number

    def judge(self, count, finding, exemption=None):
        if exemption:
            self.count("exempt", f"{count}: {exemption}")
        else:
            self.count("counts", COUNTS[count])
            self.findings.append(f"{count}: {finding}")

    def add(self, other, prefix=""):
        for title, numbers in other.numbers.items():
            self.numbers[title].update(numbers)
        self.findings += (f"{prefix}{finding}" for finding in other.findings)

    def is_clean(self):
        return not (self.findings or any(self.numbers["counts"].values()))

    def lines(self):
        yield from (f"! {finding}" for finding in self.findings)
        for title in _TITLES:
            yield f"{title}:"
            numbers = self.numbers[title].items()
            ordered = numbers if title == "counts" else sorted(numbers)
            yield from (f"{number:8}  {name}" for name, number in ordered)


def parse(output):
    """The inverse of `Tally.lines`. Other lines are passed over."""
    tally, title = Tally(), None
    for line in output.splitlines():
        if line.startswith("! "):
            tally.findings.append(line[2:])
        elif line.removesuffix(":") in _TITLES:
            title = line.removesuffix(":")
        elif title and (found := re.fullmatch(r" *(\d+)  (.+)", line)):
            tally.count(title, found[2], int(found[1]))
    return tally
