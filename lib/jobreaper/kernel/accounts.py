"""User accounts. The resolver may be a network service, so every look-up has a deadline."""

from __future__ import annotations

import os
import pwd

from jobreaper.kernel import children

_PATIENCE = 3.0


def uid_of(name: str) -> int:
    """Raises OSError if the name is unknown or the resolver does not answer."""
    try:
        return children.within(_PATIENCE, lambda: pwd.getpwnam(name).pw_uid)
    except OSError as error:
        raise OSError(f"cannot look up user {name!r}: {error}") from None


def name_of(uid: int) -> str:
    """For display only. The number stands in for a name that cannot be had."""
    try:
        return children.within(_PATIENCE / 6, lambda: pwd.getpwuid(uid).pw_name)
    except OSError:
        return str(uid)


def become(uid: int) -> str:
    """Gives up root for good and returns the user's home. May block: call it in a child."""
    account = pwd.getpwuid(uid)
    os.initgroups(account.pw_name, account.pw_gid)
    os.setresgid(*[account.pw_gid] * 3)
    os.setresuid(uid, uid, uid)
    return account.pw_dir
