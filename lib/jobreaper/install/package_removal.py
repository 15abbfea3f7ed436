"""What a package runs before it is removed: no scheduler may be left pointing at its hooks."""

from __future__ import annotations

import os
import sys

from jobreaper.install import collect_timer, rollout, timer
from jobreaper.kernel import chroot
from jobreaper.schedulers import base, commands
from jobreaper.schedulers.base import InstallRequest, Plan
from jobreaper.state import install_notes
from jobreaper.wiring import hook_files
from jobreaper.wiring.findings import FAULTS


def main() -> int:
    """1 refuses the removal."""
    folder = os.path.realpath(hook_files.shipped_folder())
    if by_hand := [name for name in base.REGISTERED if _points_into(name, folder)]:
        _say(f"{by_hand[0]} was wired by hand to {folder}, which would go: unwire it first")
        return 1
    if not collect_timer.COLLECT.is_another_pythons() and (plan := collect_timer.remove()).changes:
        rollout.carry_out(plan, _say, dry_run=False)
    if timer.SWEEP.is_another_pythons():
        _say("the wiring stays: it is that of a jobreaper under another Python")
        return 0
    for target in install_notes.targets():
        try:
            rollout.here(InstallRequest(target, (), dry_run=False, remove=True), _say)
        except FAULTS as error:
            _say(f"{target} stays wired ({error}).")
            _say("Its hooks stay too, and stand aside for every job.")
    if install_notes.targets():
        rollout.carry_out(Plan(timer.switch_off(image=chroot.is_inside())), _say, dry_run=False)
    return 0


def _points_into(scheduler: str, folder: str) -> bool:
    try:
        in_force = list(base.REGISTERED[scheduler].installer().hooks_in_force())
    except FAULTS as error:
        if commands.are_installed(scheduler):
            _say(f"cannot tell whether {scheduler} was wired by hand to {folder} ({error})")
        return False
    programs = (os.path.realpath(each.partition(" ")[0]) for each in in_force)
    return any(os.path.dirname(program) == folder for program in programs)


def _say(line: str) -> None:
    print(f"jobreaper: {line}", flush=True)


if __name__ == "__main__":
    sys.exit(main())
