"""What a package runs before it is removed: no scheduler may be left pointing at its hooks."""

from __future__ import annotations

import os
import sys

from jobreaper import schedulers
from jobreaper.checkup import FAULTS
from jobreaper.schedulers import commands, hook_files, rollout, timer, wired
from jobreaper.schedulers.wiring import Plan, Wish


def main() -> int:
    """1 refuses the removal."""
    folder = os.path.realpath(hook_files.shipped_folder())
    if by_hand := [name for name in schedulers.NAMES if _points_into(name, folder)]:
        _say(f"{by_hand[0]} was wired by hand to {folder}, which would go: unwire it first")
        return 1
    if timer.is_another_pythons():
        _say("the wiring stays: it is that of a jobreaper under another Python")
        return 0
    for target in wired.targets():
        try:
            rollout.here(Wish(target, (), dry_run=False, remove=True), _say)
        except FAULTS as error:
            _say(f"{target} stays wired ({error}).")
            _say(f"Its hooks in {hook_files.FOLDER} stay too, and stand aside for every job.")
    if wired.targets():
        rollout.carry_out(Plan(timer.switch_off()), _say, dry_run=False)
    return 0


def _points_into(scheduler: str, folder: str) -> bool:
    try:
        in_force = list(schedulers.module(scheduler, "checkup").hooks_in_force())
    except FAULTS as error:
        if commands.are_installed(scheduler):
            _say(f"cannot tell whether {scheduler} was wired by hand to {folder} ({error})")
        return False
    programs = (os.path.realpath(each.partition(" ")[0]) for each in in_force)
    return any(program.startswith(f"{folder}/") for program in programs)


def _say(line: str) -> None:
    print(f"jobreaper: {line}", flush=True)


if __name__ == "__main__":
    sys.exit(main())
