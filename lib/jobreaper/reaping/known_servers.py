"""The servers that any job of their user's finds without being told where they are. Pure.

A user can give any process these names. That keeps it only until her last job on the node ends.
"""

from __future__ import annotations

import re
from collections.abc import Collection

from jobreaper.light_typing import NamedTuple


class Known(NamedTuple):
    """Each is a regular expression. All that are given must match."""

    name: str  # the process's, whole
    address: str = ""  # one at which it listens
    command: str = ""
    file: str = ""  # one that it holds open


_SHARED_FOLDER = r"^(/tmp|/var/tmp|/dev/shm)/"

PODMAN = (
    # podman's pause process holds her user namespace. That of a pod is `/catatonit -P`.
    Known("catatonit", command="^catatonit -P$"),
    Known("podman pause"),
    # All her containers on a bridge network share these.
    Known(r"slirp4netns|pas(ta|st)(\.avx2)?", command="/rootless-netns"),
    Known("aardvark-dns"),
)

ALL = (
    Known("tmux: server|tmux", address=r"^(/tmp|/run|/run/user/\d+)/tmux[-/]\d+/default$"),
    Known(r"(?i:screen)[-\d.]*", address=r"^((/var)?/run/screen|/tmp/u?screens)/S-|/\.screen/"),
    # ssh has no default ControlPath. These are the usual ones, with %r@%h or %C in a shared folder.
    Known("ssh", address=r"/\.ssh/|/\.ansible/cp/|^/run/user/\d+/"),
    Known("ssh", address=_SHARED_FOLDER + r"[^/]*(@|[0-9a-f]{40})[^/]*$"),
    Known("gpg-agent", address=r"(/\.gnupg|^/run/user/\d+/gnupg)/S\.gpg-agent$"),
    *PODMAN,
    Known("java", file=r"/\.gradle/daemon/[^/]+/daemon-\d+\.out\.log$"),
    Known("java", file=r"/\.m2/mvnd/registry/[^/]+/daemon-\w+\.log$"),
    Known("java", command=r"^bazel\(", file=r"/\.cache/bazel/_bazel_[^/]+/\w+/server/jvm\.out$"),
    Known("sccache", address="^tcp:4226$"),
)

_NAMES = re.compile("|".join(f"(?:{each.name})" for each in ALL))
_TERMINALS = re.compile("|".join(each.name for each in ALL[:2]))


def may_be_known(name: str) -> bool:
    return _NAMES.fullmatch(name) is not None


def runs_terminals(name: str) -> bool:
    """tmux or screen, whose windows do not depend on each other."""
    return _TERMINALS.fullmatch(name) is not None


def is_known(
    name: str,
    command: str,
    addresses: Collection[str] = (),
    files: Collection[str] = (),
    among: Collection[Known] = ALL,
) -> bool:
    return any(
        re.fullmatch(each.name, name)
        and _has(each.address, addresses)
        and _has(each.command, [command])
        and _has(each.file, files)
        for each in among
    )


def _has(pattern: str, texts: Collection[str]) -> bool:
    return not pattern or any(re.search(pattern, text) for text in texts)
