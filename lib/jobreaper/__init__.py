"""End all that a batch job started, and nothing else."""

from __future__ import annotations

import sys

TYPE_CHECKING = False

if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

__version__ = "0.3.0"


class _EarlierModules:
    """Python asks this finder last, so only an import that would fail pays for it."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("jobreaper.") or name == "jobreaper.earlier_release":
            return None
        from jobreaper.earlier_release import find_spec

        return find_spec(name)


sys.meta_path.append(_EarlierModules)

if not TYPE_CHECKING:  # or mypy would accept any name in this package

    def __getattr__(name: str) -> object:
        """Only a site's script imports `lifecycle` itself. It may make a `Job` straight away."""
        if name == "lifecycle":
            from jobreaper.earlier_release import accept_flat_jobs

            accept_flat_jobs()
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
