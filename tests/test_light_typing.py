from __future__ import annotations

import importlib
import pickle
import pkgutil
import typing
from pathlib import Path

import pytest

import jobreaper
from jobreaper import light_typing
from jobreaper.model import Stage


def traits_of_a_tuple_on(base):
    class Span(base):
        """From one to another."""

        start: int
        end: int = 5
        names: tuple[str, ...] | None = None

        @property
        def length(self):
            return self.end - self.start

        @classmethod
        def at(cls, start):
            return cls(start)

    span = Span.at(2)._replace(names=("a",))
    described = (Span.__doc__, Span.__module__, Span.__mro__[1:], Span._field_defaults)
    return (*described, repr(span), span._asdict(), span.length, hasattr(span, "__dict__"))


def test_its_named_tuple_is_as_the_standard_one():
    assert traits_of_a_tuple_on(light_typing.NamedTuple) == traits_of_a_tuple_on(typing.NamedTuple)
    stage = Stage("TERM", "all", 1)
    assert pickle.loads(pickle.dumps(stage)) == stage


@pytest.mark.parametrize("base", [light_typing.NamedTuple, typing.NamedTuple])
def test_it_refuses_what_the_standard_one_does(base):
    class Span(base):
        start: int
        end: int = 5

    class Point(base):
        at: int

    assert (Span._make([1, 2]), Span(end=2, start=1), Span(1), Point(3)) == (
        (1, 2),
        (1, 2),
        (1, 5),
        (3,),
    )
    for wrong in (
        Span,
        lambda: Span(1, 2, 3),
        lambda: Span(1, start=1),
        lambda: Span(1, middle=2),
        lambda: Span._make([1]),
        lambda: Span(1)._replace(middle=2),
    ):
        with pytest.raises((TypeError, ValueError)):
            wrong()
    with pytest.raises(AttributeError):
        Span(1).end = 2


def test_every_module_loads_with_these_names():
    """Type checkers see the real ones, and so would miss a use that these do not allow."""
    names = {each.name for each in pkgutil.walk_packages(jobreaper.__path__, "jobreaper.")}
    modules = [importlib.import_module(name) for name in sorted(names - {"jobreaper.__main__"})]
    files = list(Path(jobreaper.__file__).parent.rglob("*.py"))
    assert len(modules) == len(files) - 2  # the package itself, and __main__
    users = [each for each in modules if vars(each).get("NamedTuple") is light_typing.NamedTuple]
    assert [each for each in users if "annotations" not in vars(each)] == []  # from __future__
