"""User accounts. The resolver may be a network service, so every look-up has a deadline."""

from __future__ import annotations

import grp
import os
import pwd
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from jobreaper.kernel import children

NOBODY = 65534

_PATIENCE = 3.0
_USUAL_FIRST_USER = 1000


def uid_of(name: str) -> int:
    """Raises OSError if the name is unknown or the resolver does not answer."""
    try:
        return children.within(_PATIENCE, lambda: pwd.getpwnam(name).pw_uid)
    except OSError as error:
        raise OSError(f"cannot look up user {name!r}: {error}") from None


def group_of(uid: int) -> int:
    """Her primary group, or -1."""
    found = _look_up([uid], lambda each: str(pwd.getpwuid(each).pw_gid))
    return int(found.get(uid) or -1)


def name_of(uid: int) -> str:
    return names_of([uid])[uid]


def names_of(uids: Collection[int]) -> dict[int, str]:
    """For display only. The number stands in for a name that cannot be had."""
    names = {uid: str(uid) for uid in uids}
    names.update(_look_up(sorted(uids), lambda uid: pwd.getpwuid(uid).pw_name))
    return {uid: name or str(uid) for uid, name in names.items()}


def nameless_groups(gids: Collection[int]) -> list[int]:
    found = _look_up(sorted(gids), lambda gid: grp.getgrgid(gid).gr_name)
    return [gid for gid, name in found.items() if not name]


def first_user_uid() -> int:
    """Below it are the system's accounts. It only sorts the processes that belong to no job."""
    with suppress(OSError), open("/etc/login.defs", "rb") as settings:
        for words in map(bytes.split, settings):
            if words[:1] == [b"UID_MIN"] and words[-1].isdigit():
                return int(words[-1])
    return _USUAL_FIRST_USER


def _look_up(numbers: Sequence[int], name: Callable[[int], str]) -> dict[int, str]:
    """Empty for one that has no name; missing for those after the resolver stalled."""

    def attempt(number: int) -> tuple[int, str]:
        try:
            return number, name(number)
        except KeyError:
            return number, ""

    found = {}
    deadline = time.monotonic() + _PATIENCE
    with suppress(OSError):
        for number, text in (
            children.stream(_PATIENCE / 6, lambda: map(attempt, numbers)) if numbers else ()
        ):
            found[number] = text
            if time.monotonic() > deadline:
                break
    return found


def become(uid: int) -> str:
    """Gives up root for good and returns the user's home. May block: call it in a child."""
    account = pwd.getpwuid(uid)
    os.initgroups(account.pw_name, account.pw_gid)
    os.setresgid(*[account.pw_gid] * 3)
    os.setresuid(uid, uid, uid)
    return account.pw_dir
