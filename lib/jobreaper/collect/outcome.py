"""What came of one node, or of one copied spool."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from jobreaper.light_typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobreaper.archive.storing import Stored

_MOST_REASONS = 10


@dataclass
class Outcome:
    new: int = 0
    grown: int = 0
    known: int = 0
    expired: int = 0  # too old for the archive
    refused: int = 0
    reasons: list[str] = field(default_factory=list)  # for the first of those refused
    left: int = 0  # still to come; in a dry run, all that would
    wiped: bool = False
    problem: str | None = None  # why the node was not heard

    def add(self, stored: Stored) -> None:
        self.new += stored.new
        self.grown += stored.grown
        self.known += stored.known
        self.expired += stored.expired
        self.refuse(stored.refused)

    def refuse(self, reasons: Sequence[str]) -> None:
        self.refused += len(reasons)
        self.reasons = [*self.reasons, *reasons][:_MOST_REASONS]
