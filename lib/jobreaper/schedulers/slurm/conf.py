"""Slurm's syntax, read as slurmd reads it: slurm.conf with its includes, and lists of nodes."""

from __future__ import annotations

import os
from collections.abc import Iterator

from jobreaper import files
from jobreaper.files import Includes
from jobreaper.light_typing import NamedTuple

USUAL_PATHS = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/usr/local/etc/slurm.conf")
# Where a slurmd that gets its config from the controller links its copy.
CACHE = "/run/slurm/conf/slurm.conf"
MOST_NODES = 1 << 17

_NO_TIMEOUT = 65534
_SKIPPED = "\ud800"  # no file's text holds this character


class Setting(NamedTuple):
    value: str
    path: str
    start: int  # of the value, with any quotes, in the file's text
    end: int


class Conf:
    def __init__(self, path: str) -> None:
        self.path = path
        self._texts: dict[str, str] = {}
        self._cluster = ""

    def text(self, path: str) -> str:
        if path not in self._texts:
            if "\0" in path:
                raise OSError(f"{path!r} is not a file's name")
            self._texts[path] = os.fsdecode(files.read_whole(path, files.MAX_SITE_FILE_MIB))
        return self._texts[path]

    def files(self) -> list[str]:
        """slurm.conf, and all that it includes."""
        self.settings("ClusterName")
        return list(self._texts)

    def ends_in_open_line(self) -> bool:
        """Whether a line that is added would continue the last."""
        whole_lines = self.text(self.path).removesuffix("\n") + "\n"
        return not _join_continued_lines(whole_lines).endswith("\n")

    def setting(self, key: str) -> Setting | None:
        """The last one, which is the one that counts."""
        return next(reversed(self.settings(key)), None)

    def settings(self, key: str) -> list[Setting]:
        return list(self._find(key.lower(), self.path, Includes()))

    def value(self, key: str, default: str = "") -> str:
        setting = self.setting(key)
        return setting.value if setting else default

    def file_of_node(self, key: str, node: str, default: str = "") -> str:
        host = os.uname().nodename.partition(".")[0]
        return self.value(key, default).replace("%n", node).replace("%h", host)

    def hook_timeout(self, kind: str) -> float:
        """After which Slurm kills a "prolog" or "epilog", and drains the node."""
        seconds = self.value(f"{kind}Timeout") or self.value("PrologEpilogTimeout")
        is_set = seconds.isdecimal() and float(seconds) < _NO_TIMEOUT
        return float(seconds) if is_set else float("inf")

    def _find(
        self, key: str, path: str, includes: Includes | None, depth: int = 0
    ) -> Iterator[Setting]:
        """With no `includes`, only in that file itself."""
        text = includes.counted(path, self.text(path), depth) if includes else self.text(path)
        offset = 0
        for line in _join_continued_lines(text).split("\n"):
            lowered = line.lower()
            if lowered.startswith(("include ", "include\t")) and includes:
                for name in line.partition("#")[0].split()[1:2]:
                    yield from self._find(key, self._included(name), includes, depth + 1)
            elif key in lowered and lowered.partition("=")[0].strip() == key:
                start, end = _place_of_value(line)
                value = line[start:end].replace(_SKIPPED, "").strip('"').replace("\\#", "#")
                yield Setting(value, path, offset + start, offset + end)
            offset += len(line) + 1

    def _included(self, name: str) -> str:
        if "%c" in name and not self._cluster:
            own = self._find("clustername", self.path, None)
            self._cluster = next((each.value.lower() for each in own), "") or "%c"
        return os.path.join(os.path.dirname(self.path), name.replace("%c", self._cluster))


def _join_continued_lines(text: str) -> str:
    """A backslash at a line's end joins it to the next. Every character keeps its offset."""
    if "\\" not in text:
        return text
    joined = []
    for line in text.split("\n"):
        code = line.replace("\\\\", "__").replace("\\#", "__").partition("#")[0].rstrip()
        is_continued = code.endswith("\\")
        joined.append(
            line[: len(code) - 1].ljust(len(line) + 1, _SKIPPED) if is_continued else f"{line}\n"
        )
    return "".join(joined)[:-1]


def _place_of_value(line: str) -> tuple[int, int]:
    """Blanks may surround the sign, and a quoted value may hold some."""
    line = line.replace("\\#", "__").partition("#")[0].replace("\t", " ").replace("\r", " ")
    start = len(line) - len(line.partition("=")[2].lstrip(f" {_SKIPPED}"))
    quoted = line.find('"', start + 1) + 1 if line[start : start + 1] == '"' else 0
    return start, quoted or f"{line} ".find(" ", start)


def expand_hostlist(hostlist: str) -> list[str]:
    """Such as `gpu[08-10],a1`. The order counts, which a NodeSet loses. Raises ValueError."""
    names: list[str] = []
    partial, rest = [""], f"{hostlist},"
    while rest:
        plain = rest[: rest.index(",")].partition("[")[0]
        mark, rest = rest[len(plain)], rest[len(plain) + 1 :]
        if mark == "[":
            ranges, _, rest = rest.partition("]")
            numbers = _numbers(ranges, room=(MOST_NODES - len(names)) // len(partial))
            partial = [f"{head}{plain}{n}" for head in partial for n in numbers]
        else:
            names += (head + plain for head in partial)
            partial = [""]
    return [name for name in names if name]


def _numbers(ranges: str, room: int) -> list[str]:
    numbers: list[str] = []
    for low, _, high in (each.partition("-") for each in ranges.split(",")):
        first, last = int(low), int(high or low)
        if not 0 <= last - first < room - len(numbers):
            raise ValueError(f"[{ranges}] runs backwards, or past the limit of {MOST_NODES} nodes")
        numbers += (str(number).zfill(len(low)) for number in range(first, last + 1))
    return numbers
