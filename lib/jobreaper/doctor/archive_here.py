"""Whether the archive can be used from this host, is kept private, and is up to date."""

from __future__ import annotations

import os
import shlex
import stat
import time
from collections.abc import Iterator

from jobreaper import archive, config, files
from jobreaper.config import passwords
from jobreaper.config.policy import Policy
from jobreaper.doctor import folders
from jobreaper.errors import Failure
from jobreaper.install.collect_timer import COLLECT
from jobreaper.kernel import children
from jobreaper.report import nodes as folding
from jobreaper.report import text
from jobreaper.schedulers.base import Finding

_PATIENCE = 10.0
_OVERDUE = 3600.0


def collects(policy: Policy) -> bool:
    """A URL alone does not tell, as all nodes may share the admin host's policy."""
    return COLLECT.is_set() or (archive.is_file(policy) and archive.is_there(policy))


def examine(policy: Policy, *, is_wired: bool) -> Iterator[Finding]:
    yield from _of_password(policy)
    if not collects(policy) and (is_wired or not archive.is_there(policy)):
        return
    if archive.is_file(policy):
        yield from folders.of_archive(policy.archive)
    try:
        found = children.within(_PATIENCE, lambda: [tuple(each) for each in _of_database(policy)])
    except TimeoutError:
        problem = f"archive {archive.name_of(policy)}: no answer in {_PATIENCE:g} s"
        yield Finding("archive", problem, "jobreaper collect")
    else:
        yield from map(Finding._make, found)


def _of_password(policy: Policy) -> Iterator[Finding]:
    if archive.is_file(policy) or archive.name_of(policy) == policy.archive:
        return
    for path in config.policy_files(None):
        lines = os.fsdecode(files.read_plain(path, config.MAX_BYTES, follow=True)).splitlines()
        has_one = any("postgres" in line and passwords.hidden(line) != line for line in lines)
        if has_one and os.stat(path).st_mode & stat.S_IROTH:
            problem = f"all users can read the archive's password in {path}"
            mend = f"$EDITOR ~root/.pgpass {shlex.quote(path)}  # move it to the first, mode 600"
            yield Finding("archive-open", problem, mend)


def _of_database(policy: Policy) -> Iterator[Finding]:
    try:
        with archive.opened(policy) as db:
            from jobreaper.archive import finding

            nodes = finding.nodes(db)
    except Failure as failure:
        yield Finding("archive", str(failure), "jobreaper collect  # once that is mended")
        return
    if archive.is_file(policy) and os.stat(policy.archive).st_mode & stat.S_IROTH:
        problem = f"all users can read all jobs' records in {policy.archive}"
        yield Finding("archive-open", problem, f"chmod o-rw {shlex.quote(policy.archive)}*")
    if not nodes:
        return  # it holds only copied spools
    last = max(each.tried for each in nodes.values())
    if (age := time.time() - last) > _OVERDUE:
        problem = f"nothing has been collected for {text.duration(age)}"
        yield Finding("archive-behind", problem, "jobreaper collect", is_fault=COLLECT.is_set())
    # A node that `collect` no longer asks has left the cluster.
    asked = {name: each for name, each in nodes.items() if each.tried > last - _OVERDUE}
    if silent := folding.fold(name for name, each in asked.items() if each.problem):
        mend = f"jobreaper collect -w {shlex.quote(silent)}"
        yield Finding("archive-behind", f"`collect` failed on {silent}", mend, is_fault=False)
