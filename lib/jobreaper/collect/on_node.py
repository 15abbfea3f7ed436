"""The node's side of `collect`: one page of the records that are new, or have grown.

With nothing to send, it loads only the policy.
"""

from __future__ import annotations

import binascii
import json
import os
import time
from contextlib import nullcontext, suppress

from jobreaper import config, files
from jobreaper.cluster import Message
from jobreaper.collect import MAX_PACKED_BYTES, MAX_PAGE_BYTES, changes
from jobreaper.collect.changes import Changes, Position
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.kernel import proc
from jobreaper.light_typing import NamedTuple

_MARK_BYTES = 4096


class _Cursor(NamedTuple):
    """The archive keeps it for us, and has every record up to this number and name."""

    token: str = ""
    number: int = 0
    name: str = ""
    # How far one `collect` has come among changes that could not be saved. The next repeats them.
    unsaved: str = ""
    # The record that was written last of those sent, by which a wipe shows.
    newest: str = ""
    newest_mark: int = 0
    newest_written: float = 0.0


def answer(request: Message) -> Message:
    return page(config.load(), request)


def page(policy: Policy, request: Message) -> Message:
    """The reply takes about `room` bytes. It says how many records are `left` for later pages."""
    spool, is_dry_run = policy.spool, request.get("dry_run")
    _check_rights(spool)
    cursor = _Cursor()
    with suppress(ValueError, TypeError):
        cursor = _Cursor(*json.loads(request["cursor"]))
    with nullcontext(False) if is_dry_run else changes.turn(spool) as may_save:
        seen = Changes(spool)
        is_void = cursor.token not in seen.tokens
        if is_wiped := _is_wiped(policy, cursor, is_void=is_void):
            cursor = _Cursor()
        if is_void:
            cursor = cursor._replace(number=0, name="")
        position = (cursor.number, cursor.name)
        due = seen.after(position) if request.get("goes_on") else []
        if not due:
            if seen.may_be_outdated():
                seen.scan(save=may_save)
            due = seen.after(position)
    if request.get("goes_on"):
        due = [each for each in due if each[0] <= seen.number or each[1] > cursor.unsaved]
    else:
        cursor = cursor._replace(unsaved="")
    reply = {"host": proc.node_name(), "wiped": is_wiped, "records": [], "refused": [], "needs": 0}
    sent = [] if is_dry_run else _fill(reply, spool, due, request["room"])
    cursor = _moved(cursor, spool, seen, sent, due[len(sent) :])
    return {**reply, "left": len(due) - len(sent), "cursor": json.dumps(cursor)}


def _check_rights(spool: str) -> None:
    with suppress(FileNotFoundError):  # no job has run here
        if os.geteuid() not in (0, os.stat(spool).st_uid):
            raise Failure("collect must log in as root")
        if os.geteuid() == 0 and (weak := files.writable_by_others(spool)):
            raise Failure(f"spool refused, as others than root can write to {weak}")


def _fill(reply: Message, spool: str, due: list[Position], room: int) -> list[Position]:
    """Gives those that are dealt with."""
    unpacked = 0
    for count, (_, name) in enumerate(due):
        try:
            kind, (entry, size) = "records", _packed(f"{spool}/{name}")
        except (FileNotFoundError, EOFError):
            continue  # expired, or not begun
        except (OSError, Failure) as error:
            kind, entry, size = "refused", [str(error)], 0
        needs = len(json.dumps(entry)) + len(", ")
        room, unpacked = room - needs, unpacked + size
        if room < 0 or unpacked > MAX_PAGE_BYTES:
            reply["needs"] = needs
            return due[:count]
        reply[kind].append(entry if kind == "records" else entry[0])
    return due


def _packed(path: str) -> tuple[list[str], int]:
    """Its path, its state and its content; and the size of that."""
    import zlib

    from jobreaper.spool import record

    if not (content := files.read_plain(path, MAX_PAGE_BYTES + 1)):
        raise EOFError
    packed = binascii.b2a_base64(zlib.compress(content), newline=False).decode()
    if len(content) > MAX_PAGE_BYTES or len(packed) > MAX_PACKED_BYTES:
        raise Failure(f"{path}: too large to send; copy it, and load it with --spool")
    state = ""
    with suppress(Failure):  # the archive says what is wrong with it
        state = record.parse(content, path).state()
    # A job that has ended since the file was read must not pass for a stale one.
    is_whole = os.path.getsize(path) == len(content)
    return [path, state if is_whole else record.RUNNING, packed], len(content)


def _moved(
    cursor: _Cursor, spool: str, seen: Changes, sent: list[Position], left: list[Position]
) -> _Cursor:
    for number, name in sent:
        if number <= seen.number:
            cursor = cursor._replace(number=number, name=name)
        else:
            cursor = cursor._replace(unsaved=name)
        with suppress(OSError):
            written = os.lstat(path := f"{spool}/{name}").st_mtime
            if written >= cursor.newest_written and (mark := _mark(path)):
                cursor = cursor._replace(newest=name, newest_mark=mark, newest_written=written)
    if not left or left[0][0] > seen.number:
        cursor = cursor._replace(number=seen.number + 1, name="")
    return cursor._replace(token=seen.tokens[-1] if seen.tokens else "")


def _is_wiped(policy: Policy, cursor: _Cursor, *, is_void: bool) -> bool:
    """The newest record that was collected has gone, and expiry does not explain that."""
    if not cursor.newest or _mark(f"{policy.spool}/{cursor.newest}") == cursor.newest_mark:
        return False
    return is_void or cursor.newest_written > time.time() - policy.expire_after


def _mark(path: str) -> int:
    """Of a record's first line, which never changes. 0 if it has none."""
    with suppress(OSError):
        line, ends, _ = files.read_plain(path, _MARK_BYTES).partition(b"\n")
        return binascii.crc32(line) + 1 if ends else 0
    return 0
