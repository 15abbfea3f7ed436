"""What a package runs before it is removed: no scheduler may be left pointing at its hooks."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from jobreaper import schedulers
from jobreaper.errors import Failure
from jobreaper.schedulers import hook_files, rollout, timer, wired
from jobreaper.schedulers.wiring import Wish


def main() -> int:
    """1 refuses the removal."""
    folder = os.path.realpath(hook_files.shipped_folder())
    if by_hand := [name for name in schedulers.NAMES if _points_into(name, folder)]:
        _say(f"{by_hand[0]} was wired by hand to {folder}, which would go: unwire it first")
        return 1
    for target in [] if timer.is_another_pythons() else wired.targets():
        try:
            rollout.here(Wish(target, (), dry_run=False, remove=True), _say)
        except (Failure, OSError) as error:
            _say(f"{target} stays wired ({error}).")
            _say(f"Its hooks in {hook_files.FOLDER} stay too, and stand aside for every job.")
            rollout.carry_out(timer.uninstall(target), _say, dry_run=False)
    return 0


def _points_into(scheduler: str, folder: str) -> bool:
    with suppress(Failure, OSError):
        in_force = schedulers.module(scheduler, "checkup").hooks_in_force()
        return any(
            os.path.realpath(each.partition(" ")[0]).startswith(f"{folder}/") for each in in_force
        )
    return False


def _say(line: str) -> None:
    print(f"jobreaper: {line}", flush=True)


if __name__ == "__main__":
    sys.exit(main())
