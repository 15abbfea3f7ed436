"""Slurm's lists of nodes, such as `gpu[08-10],a1`. Their order counts, which a NodeSet loses."""

from __future__ import annotations

MOST_NODES = 1 << 17


def expand(hostlist: str) -> list[str]:
    """Raises ValueError."""
    names: list[str] = []
    partial, rest = [""], f"{hostlist},"
    while rest:
        plain = rest[: rest.index(",")].partition("[")[0]
        mark, rest = rest[len(plain)], rest[len(plain) + 1 :]
        if mark == "[":
            ranges, _, rest = rest.partition("]")
            numbers = _numbers(ranges, room=(MOST_NODES - len(names)) // len(partial))
            partial = [f"{head}{plain}{n}" for head in partial for n in numbers]
        else:
            names += (head + plain for head in partial)
            partial = [""]
    return [name for name in names if name]


def _numbers(ranges: str, room: int) -> list[str]:
    numbers: list[str] = []
    for low, _, high in (each.partition("-") for each in ranges.split(",")):
        first, last = int(low), int(high or low)
        if not 0 <= last - first < room - len(numbers):
            raise ValueError(f"[{ranges}] runs backwards, or past the limit of {MOST_NODES} nodes")
        numbers += (str(number).zfill(len(low)) for number in range(first, last + 1))
    return numbers
