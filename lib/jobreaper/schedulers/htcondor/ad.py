"""A job's names, from the ad that its starter leaves in its folder."""

from __future__ import annotations

import os
import re

from jobreaper import files
from jobreaper.light_typing import NamedTuple

LABEL = r"\d{1,10}\.\d{1,10}"
SLOT = r"[\w.-]{0,100}"
GLOBAL_ID = r"[!-~]{0,300}"

_MAX_BYTES = 4 << 20


class Names(NamedTuple):
    label: str  # cluster.proc, which each schedd counts for itself
    global_id: str = ""  # schedd#cluster.proc#time of submission
    slot: str = ""  # none in the local universe


class GlobalId(NamedTuple):
    schedd: str
    cluster: str
    proc: str


def split_global_id(text: str) -> GlobalId | None:
    """None unless it is safe in a command's arguments, as it may be the owner's word."""
    found = re.fullmatch(r"(\w[\w.@-]{0,255})#(\d{1,10})\.(\d{1,10})#\d{1,12}", text, re.ASCII)
    return GlobalId(*found.groups()) if found else None


def read(path: str) -> Names:
    """Raises OSError if there is no such ad."""
    text = os.fsdecode(files.read_plain(path, _MAX_BYTES))

    def value(pattern: str) -> str:
        found = re.search(f"^{pattern}$", text, re.ASCII | re.MULTILINE | re.IGNORECASE)
        return found[1] if found else ""

    label = ".".join((value(r"ClusterId = (\d+)"), value(r"ProcId = (\d+)")))
    if not re.fullmatch(LABEL, label):
        raise OSError(f"{path} names no job")
    return Names(
        label, value(f'GlobalJobId = "({GLOBAL_ID})"'), value(f'RemoteHost = "({SLOT})@.*')
    )
