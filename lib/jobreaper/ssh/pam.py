"""Where in sshd's PAM stack our hook may stand.

`pam_exec` hands the PAM environment to a root process, and `pam_env` may have filled that from the
user's own `~/.pam_environment`. `LD_PRELOAD` there would make her root, so we must come first.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from jobreaper import files

_FOLDERS = ("/etc/pam.d", "/usr/lib/pam.d", "/usr/etc/pam.d")
# These have long built pam_env not to read her file unless told to; upstream did until 1.4.
_CAUTIOUS_SYSTEMS = {"debian", "ubuntu", "rhel", "fedora", "centos"}


def latest_safe_place(text: str) -> int | None:
    """An offset in the text; as late as can be, to follow pam_systemd, which moves logins too."""
    place, includes = len(text), files.Includes()
    for line in reversed(list(re.finditer(r"(?m)^(?:.*\\\n)*.+", text))):
        for stack, arguments in _uses_of_pam_env(line[0], None, includes, 0):
            if not _reads_her_file(arguments):
                continue
            if stack == "auth":  # sshd runs that stack again before any session line
                return None
            place = line.start()
    return place


def _uses_of_pam_env(
    line: str, only: str | None, includes: files.Includes, depth: int
) -> Iterator[tuple[str, list[str]]]:
    words = re.sub(
        r"\[[^]]*\]", "control", line.replace("\\\n", " ").partition("#")[0], count=1
    ).split()
    if len(words) < 2:
        return
    stack = words[0].lstrip("-").lower()
    if stack == "@include":
        yield from _uses_in_file(words[1], only, includes, depth + 1)
    elif len(words) > 2 and only in (None, stack):
        if words[1].lower() in ("include", "substack"):
            yield from _uses_in_file(words[2], stack, includes, depth + 1)
        elif os.path.basename(words[2]) == "pam_env.so":
            yield stack, words[3:]


def _uses_in_file(
    name: str, only: str | None, includes: files.Includes, depth: int
) -> Iterator[tuple[str, list[str]]]:
    for path in (os.path.join(folder, name) for folder in _FOLDERS):
        if os.path.exists(path):
            text = os.fsdecode(files.read_whole(path, files.MAX_SITE_FILE_MIB))
            for line in includes.counted(path, text, depth).replace("\\\n", " ").split("\n"):
                yield from _uses_of_pam_env(line, only, includes, depth)
            return


def _reads_her_file(arguments: list[str]) -> bool:
    told = [word.partition("=")[2] for word in arguments if word.startswith("user_readenv=")]
    if told:
        return told[-1] != "0"
    with suppress(OSError), open("/etc/os-release", encoding="utf-8") as file:
        names = " ".join(re.findall(r"(?m)^ID(?:_LIKE)?=(.*)", file.read()))
        return _CAUTIOUS_SYSTEMS.isdisjoint(re.findall(r"\w+", names))
    return True
