"""Whatever a parser is given, it answers or refuses in the way that its callers expect."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

from tests.parsers import PARSERS

ODD = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"#'*,-.:=[\\]{}\xff"),
    *(each.encode() for each in ("", "²", "\ufeff", "\u0130", "\x85", "-1", "1e999", "null")),
    *(b"9" * length for length in (12, 400, 5000)),
]


@some.composite
def damaged(draw, seeds):
    pieces = re.findall(rb"(?s)\d+|[A-Za-z_]+|.", draw(some.sampled_from(seeds)))
    for _ in range(draw(some.integers(1, 3))):
        place = draw(some.integers(0, len(pieces) - 1))
        pieces[place] = draw(some.sampled_from(ODD) | some.binary(max_size=4))
    return b"".join(pieces)


@pytest.mark.parametrize("name", PARSERS)
def test_damaged_input(name, tmp_path):
    parse, seeds = PARSERS[name]
    assert all(parse(seed, tmp_path) for seed in seeds)

    @settings(max_examples=60)
    @given(damaged(seeds))
    def check(content):
        parse(content, tmp_path)

    check()


@pytest.mark.parametrize("name", sorted(PARSERS.keys() - {"sge_trace", "job_record"}))
@pytest.mark.parametrize("number", ["²".encode(), b"9" * 400, b"9" * 5000], ids=len)
def test_each_number_replaced_by_one_that_python_cannot_use(name, number, tmp_path):
    parse, seeds = PARSERS[name]
    for seed in seeds:
        for found in re.finditer(rb"\d+", seed):
            parse(seed[: found.start()] + number + seed[found.end() :], tmp_path)
