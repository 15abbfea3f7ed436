"""One adapter for each scheduler. docs/contributing.md says what an adapter's modules offer."""

from __future__ import annotations

from types import ModuleType

NAMES = ("sge", "torque")
TARGETS = (*NAMES, "ssh")  # what `install` can wire


def module(adapter: str, name: str) -> ModuleType:
    import importlib

    return importlib.import_module(f"{__name__}.{adapter}.{name}")
