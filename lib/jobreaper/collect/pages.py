"""A node's reply to `collect`, checked: it is data, and may hold anything."""

from __future__ import annotations

import base64
import re
import zlib

from jobreaper.cluster import Message
from jobreaper.collect import MAX_PACKED_BYTES, MAX_PAGE_BYTES, VERB
from jobreaper.errors import Failure
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.spool import record

_LONGEST_TEXT = 4096
_LONGEST_MESSAGE = 500
_STATE = f"|{record.RUNNING}|{record.ENDED}|{record.STALE}"
_TOO_OLD = f"this node's jobreaper is too old for {VERB!r}"


class Page(NamedTuple):
    host: str  # what the node calls itself
    cursor: str
    wiped: bool
    left: int  # records for later pages
    needs: int  # the room that the next one takes
    records: list[tuple[str, bytes, str]]  # path, content and state
    refused: list[str]


def checked(reply: Message) -> Page:
    """Raises Failure, with what is wrong with the node."""
    if reply.get("error") == _TOO_OLD:
        raise Failure("its jobreaper is too old for collect: upgrade it, and its records follow")
    if "error" in reply:
        raise Failure(reply["error"][:_LONGEST_MESSAGE])
    try:
        return Page(
            _text(reply["host"], r"[!-~]+"),
            _text(reply["cursor"], r"[ -~]*"),
            reply["wiped"] is True,
            _number(reply["left"], 1 << 40),
            _number(reply["needs"], MAX_PACKED_BYTES + 2 * _LONGEST_TEXT),
            _unpacked(reply["records"]),
            [str(each)[:_LONGEST_MESSAGE] for each in reply["refused"]],
        )
    except (LookupError, TypeError, ValueError, zlib.error):
        raise Failure("its reply is not a page of records") from None


def _unpacked(entries: Any) -> list[tuple[str, bytes, str]]:
    records, room = [], MAX_PAGE_BYTES
    for path, state, packed in entries:
        unpacker = zlib.decompressobj()
        content = unpacker.decompress(base64.b64decode(packed), room + 1)
        if (room := room - len(content)) < 0:
            raise Failure(f"its records are larger than the limit of {MAX_PAGE_BYTES >> 20} MiB")
        if not unpacker.eof:
            raise ValueError
        records.append((_text(path, r"/[^\0\ud800-\udfff]*"), content, _text(state, _STATE)))
    return records


def _text(value: Any, pattern: str) -> str:
    if len(value) > _LONGEST_TEXT or not re.fullmatch(pattern, value):
        raise ValueError
    return str(value)


def _number(value: Any, most: int) -> int:
    if not isinstance(value, int) or not 0 <= value <= most:
        raise ValueError
    return value
