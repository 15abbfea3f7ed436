"""Slurm's lists of nodes, such as `gpu[08-10],a1`. Their order counts, which a NodeSet loses."""

from __future__ import annotations


def expand(hostlist: str) -> list[str]:
    names: list[str] = []
    partial, rest = [""], f"{hostlist},"
    while rest:
        plain = rest[: rest.index(",")].partition("[")[0]
        mark, rest = rest[len(plain)], rest[len(plain) + 1 :]
        if mark == "[":
            ranges, _, rest = rest.partition("]")
            partial = [f"{head}{plain}{n}" for head in partial for n in _numbers(ranges)]
        else:
            names += (head + plain for head in partial)
            partial = [""]
    return [name for name in names if name]


def _numbers(ranges: str) -> list[str]:
    bounds = (each.partition("-") for each in ranges.split(","))
    return [
        str(number).zfill(len(low))
        for low, _, high in bounds
        for number in range(int(low), int(high or low) + 1)
    ]
