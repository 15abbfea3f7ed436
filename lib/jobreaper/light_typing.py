"""The names of `typing` that we use. Type checkers get the real ones.

To load `typing`, and to have its NamedTuple compile each field's type, is a sixth of a hook's time.
`collections.namedtuple` would take a tenth, as it compiles a constructor for each class. A hook
makes no value of most classes, so here that waits for the first.
"""

from __future__ import annotations

from types import GenericAlias

__all__ = ["TYPE_CHECKING", "Any", "Generic", "NamedTuple", "NoReturn", "Protocol", "TypeVar"]

TYPE_CHECKING = False

if TYPE_CHECKING:
    from typing import Any, Generic, NamedTuple, NoReturn, Protocol, TypeVar
else:
    from collections import _tuplegetter  # reads a field faster than a property can

    Any = NoReturn = Protocol = object

    def TypeVar(name: str, bound: object = None) -> type:
        return object

    class Generic:
        __class_getitem__ = classmethod(GenericAlias)

    class _ConstructorOnFirstUse:
        """Stands for a named tuple's `__new__`, which it compiles as `collections` does."""

        def __get__(self, instance: None, kind: type) -> object:
            names = "".join(f"{field}, " for field in kind._fields)
            source = f"lambda _kind, {names}: _new(_kind, ({names}))"
            constructor = eval(source, {"_new": tuple.__new__})
            constructor.__defaults__ = tuple(kind._field_defaults.values())
            constructor.__name__, constructor.__qualname__ = "__new__", f"{kind.__name__}.__new__"
            kind.__new__ = staticmethod(constructor)
            return constructor

    def _make(kind: type, values: object) -> tuple:
        made = tuple.__new__(kind, values)
        if len(made) != len(kind._fields):
            raise TypeError(f"{kind.__name__} has {len(kind._fields)} fields, not {len(made)}")
        return made

    def _replace(self: tuple, /, **changes: object) -> tuple:
        made = tuple.__new__(type(self), map(changes.pop, self._fields, self))
        if changes:
            raise ValueError(f"{type(self).__name__} has no fields {list(changes)}")
        return made

    def _asdict(self: tuple) -> dict[str, object]:
        return dict(zip(self._fields, self))

    def _describe(self: tuple) -> str:
        fields = ", ".join(f"{field}={value!r}" for field, value in zip(self._fields, self))
        return f"{type(self).__name__}({fields})"

    _OF_EVERY_TUPLE = {
        "__slots__": (),
        "__new__": _ConstructorOnFirstUse(),
        "__repr__": _describe,
        "__getnewargs__": lambda self: tuple(self),  # for `copy` and `pickle`
        "_make": classmethod(_make),
        "_replace": _replace,
        "_asdict": _asdict,
    }

    class _TupleMaker(type):
        def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, object]) -> type:
            if not bases:
                return super().__new__(cls, name, bases, body)
            # They are there only under `from __future__ import annotations`.
            fields = tuple(body["__annotations__"])
            defaults = {field: body[field] for field in fields if field in body}
            getters = {field: _tuplegetter(index, None) for index, field in enumerate(fields)}
            own = {**body, **getters, "_fields": fields, "_field_defaults": defaults}
            return type(name, (tuple,), {**_OF_EVERY_TUPLE, **own})

    class NamedTuple(metaclass=_TupleMaker):
        pass
