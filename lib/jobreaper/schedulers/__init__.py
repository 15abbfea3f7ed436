"""One adapter for each scheduler. docs/contributing.md says what an adapter's modules offer."""

from __future__ import annotations

import sys
from types import ModuleType

NAMES = ("sge", "torque", "slurm", "htcondor")
TARGETS = (*NAMES, "ssh")  # what `install` can wire


def module(adapter: str, name: str = "") -> ModuleType:
    """With no name: the adapter itself, which holds only constants."""
    path = f"{__name__}.{adapter}.{name}".removesuffix(".")
    __import__(path)
    return sys.modules[path]


def offering(name: str) -> list[str]:
    """The adapters that have this module."""
    from importlib.util import find_spec

    return [adapter for adapter in NAMES if find_spec(f"{__name__}.{adapter}.{name}")]


def gathered(constant: str) -> tuple[str, ...]:
    """What all adapters list under that name."""
    return tuple(each for adapter in NAMES for each in getattr(module(adapter), constant))
