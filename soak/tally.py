"""The five counts, with what was exempted from them and what was done to earn them."""

from collections import Counter

SIGNALS, SURVIVORS, OUT, REQUEUED, RECORDS = "signals", "survivors", "out", "requeued", "records"
COUNTS = {
    SIGNALS: "signals to bystanders",
    SURVIVORS: "survivors after one sweep",
    OUT: "queues or nodes out",
    REQUEUED: "jobs requeued by us",
    RECORDS: "records lost or unreadable",
}
_MOST_SHOWN = 10


class Tally:
    def __init__(self):
        self.faults = Counter()
        self.endings = Counter()
        self.seen = Counter()
        self.exempt = Counter()
        self.findings = {count: [] for count in COUNTS}

    def judge(self, count, finding, exemption=None):
        if exemption:
            self.exempt[f"{count}: {exemption}"] += 1
        else:
            self.findings[count].append(finding)

    def add(self, scheduler, other):
        for name in ("faults", "endings", "seen", "exempt"):
            getattr(self, name).update(getattr(other, name))
        for count, findings in other.findings.items():
            self.findings[count] += (f"{scheduler}: {finding}" for finding in findings)

    def all_findings(self):
        return [f"{count}: {each}" for count, found in self.findings.items() for each in found]

    def is_clean(self):
        return not any(self.findings.values())

    def lines(self):
        for title, counter in (
            ("endings", self.endings),
            ("faults", self.faults),
            ("examined", self.seen),
            ("exempt", self.exempt),
        ):
            yield f"{title}:"
            yield from (f"{number:7}  {name}" for name, number in sorted(counter.items()))
        for count, title in COUNTS.items():
            yield f"{title}: {len(self.findings[count])}"
            yield from (f"    {finding}" for finding in self.findings[count][:_MOST_SHOWN])
