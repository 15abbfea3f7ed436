"""User accounts. The resolver may be a network service, so every look-up has a deadline."""

from __future__ import annotations

import grp
import os
import pwd
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from jobreaper import files
from jobreaper.errors import Failure
from jobreaper.kernel import children
from jobreaper.light_typing import Any, TypeVar
from jobreaper.model import Accounts

Result = TypeVar("Result")

NOBODY = 65534

_PATIENCE = 3.0
_MAX_FILE_BYTES = 64 << 20
_REST = 30.0  # seconds for which a name service that has hung is not waited for again
_MOST_NAMED = 10
_UNUSED_UID = 2**31 - 2  # no file has it, so every source is asked

_silent_until: dict[float, float] = {}  # by the seconds that were waited in vain
_unanswered: set[str] = set()


def uid_of(name: str) -> int:
    """Raises OSError if the name is unknown or the resolver does not answer."""
    if name not in (found := uids_of([name])):
        raise OSError(f"cannot look up user {name!r}: there is no such account")
    return found[name]


def uids_of(names: Collection[str]) -> dict[str, int]:
    """Missing has no account. Raises OSError if there is no telling."""

    def look_up() -> dict[str, int]:
        found = {}
        for name in names:
            with suppress(KeyError, ValueError):
                found[name] = pwd.getpwnam(name).pw_uid
        return found

    return _ask(f"user {', '.join(map(repr, sorted(names)))}", look_up) if names else {}


def own() -> tuple[str, str]:
    """The caller's name and home. Raises Failure."""
    try:
        entry = _ask(f"uid {os.getuid()}", lambda: tuple(_account(pwd.getpwuid, os.getuid())))
    except TimeoutError as error:
        raise Failure(str(error)) from None
    except OSError:
        raise Failure("this account has no name") from None
    return str(entry[0]), str(entry[5])


def hangs_for(uid: int = _UNUSED_UID) -> bool:
    """Whether a program that looks up this user would hang. By default, any of the directory's."""
    try:
        _ask(f"uid {uid}", lambda: _account(pwd.getpwuid, uid).pw_name)
    except OSError as error:
        return isinstance(error, TimeoutError)
    return False


def unanswered() -> str:
    """A sentence on the numbers that this process could not look up, if there are any."""
    if not (missed := sorted(_unanswered)):
        return ""
    more = f" and {len(missed) - _MOST_NAMED} more" * (len(missed) > _MOST_NAMED)
    return f"the name service gave no answer in time for {', '.join(missed[:_MOST_NAMED])}{more}"


def group_of(uid: int) -> int:
    """Her primary group, or -1."""
    found = _look_up([uid], lambda each: str(pwd.getpwuid(each).pw_gid))
    return int(found.get(uid) or -1)


def group_names_of(uids: Collection[int]) -> dict[int, str]:
    """Each user's primary group, by number if it has no name. Missing is not known."""

    def of_user(uid: int) -> str:
        gid = pwd.getpwuid(uid).pw_gid
        with suppress(KeyError):
            return grp.getgrgid(gid).gr_name
        return str(gid)

    return {uid: name for uid, name in _look_up(sorted(uids), of_user).items() if name}


def name_of(uid: int) -> str:
    return names_of([uid])[uid]


def names_of(uids: Collection[int]) -> dict[int, str]:
    """For display only. The number stands in for a name that cannot be had."""
    names = {uid: str(uid) for uid in uids}
    names.update(_look_up(sorted(uids), lambda uid: pwd.getpwuid(uid).pw_name))
    return {uid: name or str(uid) for uid, name in names.items()}


def nameless_groups(gids: Collection[int]) -> list[int]:
    found = _look_up(sorted(gids), lambda gid: grp.getgrgid(gid).gr_name, kind="gid")
    return [gid for gid, name in found.items() if not name]


def memberships(uids: Collection[int], groups: Collection[str]) -> dict[int, set[str]]:
    """Those of the groups, each a name or a number, that each user is in. Missing is not known."""

    def of_user(uid: int) -> str:
        account = pwd.getpwuid(uid)
        hers = os.getgrouplist(account.pw_name, account.pw_gid)
        found = []
        for name in groups:
            with suppress(KeyError):
                if (int(name) if name.isdecimal() else grp.getgrnam(name).gr_gid) in hers:
                    found.append(name)
        return "".join(f"{name}\n" for name in found) or "\n"

    answers = _look_up(sorted(uids), of_user, _PATIENCE / 2)
    return {uid: set(text.splitlines()) - {""} for uid, text in answers.items() if text}


def unknown(users: Collection[str], groups: Collection[str]) -> tuple[list[str], list[str]]:
    """Those of the names that no user has, and no group. Raises OSError if there is no telling."""

    def is_unknown(look_up: Callable[[str], object], name: str) -> bool:
        try:
            look_up(name)
        except KeyError:
            return True
        return False

    def look_up_all() -> tuple[list[str], list[str]]:
        return (
            [name for name in users if is_unknown(pwd.getpwnam, name)],
            [name for name in groups if is_unknown(grp.getgrnam, name)],
        )

    return _ask(", ".join(sorted({*users, *groups})), look_up_all)


def read(owners: Mapping[int, str], scheduler_accounts: Collection[str]) -> Accounts:
    """From the node's own files alone. `owners` are the uids whose subordinate ones are wanted."""
    limits = {words[0]: words[1] for words in _rows("/etc/login.defs", None) if words[1:]}
    first, last = (limits.get(key, "") for key in ("UID_MIN", "UID_MAX"))
    usual = Accounts().people
    people = range(
        int(first) if first.isdecimal() else usual.start,
        int(last) + 1 if last.isdecimal() else usual.stop,
    )
    local = {row[0]: int(row[2]) for row in _rows("/etc/passwd", ":") if _has_numbers(row, 2)}
    names = {name: uid for name, uid in local.items() if uid in owners}
    names.update((name, uid) for uid, owner in owners.items() for name in (owner, str(uid)))
    subordinate: dict[int, tuple[range, ...]] = {}
    for row in _rows("/etc/subuid", ":"):
        if row[0] in names and _has_numbers(row, 1, 2):
            uids = range(int(row[1]), int(row[1]) + int(row[2]))
            subordinate[names[row[0]]] = (*subordinate.get(names[row[0]], ()), uids)
    of_schedulers = frozenset(local[name] for name in scheduler_accounts if name in local)
    return Accounts(people, frozenset(local.values()) or None, of_schedulers, subordinate)


def among(uids: Collection[int], names: Callable[[], Collection[str]]) -> set[int]:
    """Those of the uids that have one of the names. If there is no telling, all of them."""

    def look_up() -> list[int]:
        found = []
        for name in names():
            with suppress(KeyError):
                found.append(pwd.getpwnam(name).pw_uid)
        return found

    try:
        return set(uids).intersection(_ask("the schedulers' accounts", look_up))
    except OSError:
        return set(uids)


def _account(look_up: Callable[[Any], pwd.struct_passwd], key: str | int) -> pwd.struct_passwd:
    """An unknown account is no fault of ours, which a KeyError in a child would be taken for."""
    try:
        return look_up(key)
    except KeyError:
        raise OSError("there is no such account") from None


def _rows(path: str, separator: str | None) -> list[list[str]]:
    try:
        text = os.fsdecode(files.read_plain(path, _MAX_FILE_BYTES, follow=True))
    except OSError:
        return []
    return [line.split(separator) for line in text.splitlines()]


def _has_numbers(row: Sequence[str], *positions: int) -> bool:
    return len(row) > max(positions) and all(row[each].isdecimal() for each in positions)


def _ask(subject: str, look_up: Callable[[], Result]) -> Result:
    if not _is_silent(_PATIENCE):
        try:
            return children.within(_PATIENCE, look_up)
        except TimeoutError:
            _silent_until[_PATIENCE] = time.monotonic() + _REST
    raise TimeoutError(f"cannot look up {subject}: the name service gave no answer in time")


def _is_silent(patience: float) -> bool:
    """Whether as long a wait has just been in vain. A command's many would add up to minutes."""
    now = time.monotonic()
    return any(waited >= patience and now < until for waited, until in _silent_until.items())


def _look_up(
    numbers: Sequence[int],
    name: Callable[[int], str],
    patience_each: float = _PATIENCE / 6,
    kind: str = "uid",
) -> dict[int, str]:
    """Empty for one that has no name; missing for those after the resolver stalled."""

    def attempt(number: int) -> tuple[int, str]:
        try:
            return number, name(number)
        except KeyError:
            return number, ""

    found = {}
    deadline = time.monotonic() + _PATIENCE
    # One slow answer says little of other accounts, so they get their own turn.
    is_new = any(f"{kind} {number}" not in _unanswered for number in numbers)
    is_due = numbers and not _is_silent(_PATIENCE if is_new else patience_each)
    try:
        for number, text in (
            children.stream(patience_each, lambda: map(attempt, numbers)) if is_due else ()
        ):
            found[number] = text
            if time.monotonic() > deadline:
                break
    except TimeoutError:
        _silent_until[patience_each] = time.monotonic() + _REST
    except OSError:
        return found  # no child could be started
    _unanswered.update(f"{kind} {number}" for number in numbers if number not in found)
    return found


def become_in_group(uid: int, gid: int) -> None:
    """As `become`, with a group that need not be her usual one."""
    os.initgroups(_account(pwd.getpwuid, uid).pw_name, gid)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)


def become(uid: int) -> str:
    """Gives up root for good and returns the user's home. May block: call it in a child."""
    account = _account(pwd.getpwuid, uid)
    os.initgroups(account.pw_name, account.pw_gid)
    os.setresgid(*[account.pw_gid] * 3)
    os.setresuid(uid, uid, uid)
    return account.pw_dir
