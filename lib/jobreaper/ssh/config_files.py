"""sshd_config and ssh_config, read as OpenSSH reads them: with their includes and their blocks."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator

from jobreaper import files
from jobreaper.light_typing import NamedTuple

_KEYWORD = re.compile(r'\s*"?(\w+)"?\s*=?(.*)')
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")


class Setting(NamedTuple):
    keyword: str  # in lower case
    values: list[str]
    path: str
    number: int  # of its line
    offset: int  # of its line, in the file's text
    block: Setting | None  # the `Match` or `Host` line that it depends on

    @property
    def place(self) -> str:
        return f"{self.path}:{self.number}"

    def __str__(self) -> str:
        return f"`{' '.join((self.keyword.capitalize(), *self.values))}` at {self.place}"


def settings(main: str, read: Callable[[str], str]) -> list[Setting]:
    """Every line in OpenSSH's order, the `Include` lines too. `read` gives a file's text."""
    includes = files.Includes()

    def of_file(path: str, block: Setting | None, above: tuple[str, ...]) -> Iterator[Setting]:
        text = includes.counted(path, read(path), len(above))
        offset = 0
        for number, line in enumerate(text.split("\n"), 1):
            if found := _KEYWORD.match(line):
                setting = Setting(found[1].lower(), _values(found[2]), path, number, offset, block)
                yield setting
                if setting.keyword in ("match", "host"):
                    block = setting  # until the next one, or the end of this file
                elif setting.keyword == "include":
                    for name in included(main, setting):
                        if name not in (*above, path):
                            yield from of_file(name, block, (*above, path))
            offset += len(line) + 1

    return list(of_file(main, None, ()))


def included(main: str, include: Setting) -> list[str]:
    patterns = (os.path.join(os.path.dirname(main), value) for value in include.values)
    return [path for each in patterns for path in sorted(glob.glob(each)) if os.path.isfile(path)]


def not_matched(names: Iterable[str], patterns: list[str]) -> list[str]:
    """OpenSSH's patterns have only `*` and `?`."""
    plain = [pattern.replace("[", "[[]") for pattern in patterns]
    return [name for name in names if not any(fnmatch.fnmatchcase(name, each) for each in plain)]


def lists_of_blocks(found: list[Setting]) -> list[Setting]:
    """The first `AcceptEnv` of each block, with the values of all. They replace the main list."""
    by_block: dict[str, Setting] = {}
    for line in found:
        if line.keyword == "acceptenv" and line.block:
            first = by_block.get(line.block.place, line._replace(values=[]))
            by_block[line.block.place] = first._replace(values=first.values + line.values)
    return list(by_block.values())


def blocks_that_refuse(names: Collection[str], found: list[Setting]) -> list[Setting]:
    return [line for line in lists_of_blocks(found) if not_matched(names, line.values)]


def dumped(dump: str, keyword: str) -> list[str]:
    """The values in what `sshd -T` or `ssh -G` prints. From 10.4 keywords have mixed case."""
    lines = (line.split() for line in dump.splitlines() if line.strip())
    return [value for first, *values in lines if first.lower() == keyword for value in values]


def _values(text: str) -> list[str]:
    """A `#` starts a comment only at the start of a word."""
    values = []
    for word in _WORD.findall(text):
        if word.startswith("#"):
            break
        try:
            values += shlex.split(word)
        except ValueError:  # OpenSSH refuses the file, and its own check says so
            values.append(word)
    return values
