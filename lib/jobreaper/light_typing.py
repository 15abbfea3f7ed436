"""The names of `typing` that we use. Type checkers get the real ones.

To load `typing`, and to have its NamedTuple compile each field's type, is a sixth of a hook's time.
"""

from __future__ import annotations

from collections import namedtuple
from types import GenericAlias

__all__ = ["TYPE_CHECKING", "Any", "Generic", "NamedTuple", "NoReturn", "Protocol", "TypeVar"]

TYPE_CHECKING = False

if TYPE_CHECKING:
    from typing import Any, Generic, NamedTuple, NoReturn, Protocol, TypeVar
else:
    Any = NoReturn = Protocol = object

    def TypeVar(name: str, bound: object = None) -> type:
        return object

    class Generic:
        __class_getitem__ = classmethod(GenericAlias)

    class _TupleMaker(type):
        def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, object]) -> type:
            if not bases:
                return super().__new__(cls, name, bases, body)
            # They are there only under `from __future__ import annotations`.
            fields = body["__annotations__"]
            defaults = [body.pop(field) for field in fields if field in body]
            made = namedtuple(name, fields, defaults=defaults)
            for key, value in body.items():
                setattr(made, key, value)
            return made

    class NamedTuple(metaclass=_TupleMaker):
        pass
