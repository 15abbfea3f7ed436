"""For `doctor`: whether a job's mark gets through ssh and sshd, for every user and address."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Iterator, Sequence

from jobreaper.kernel import proc
from jobreaper.model import SCRATCH_VARIABLE, TMPDIR_VARIABLE
from jobreaper.schedulers import base, commands, marks
from jobreaper.schedulers.base import Finding
from jobreaper.ssh import config_files
from jobreaper.ssh.config_files import Setting
from jobreaper.state import install_notes

SENT = (*marks.FORWARDED, SCRATCH_VARIABLE, TMPDIR_VARIABLE)
# sshd refuses to judge a `Match` on anything that this leaves out. No connection is made.
_ANY_LOGIN = "user=nobody,host=node,addr=10.0.0.1,laddr=10.0.0.2,lport=22"
_BY_AUDIT_SESSION = "our PAM hook is not run, and logins are told apart by their audit session"
# By keyword: the value that does no harm, and what any other does.
_WEAKENING = {
    "usepam": ("yes", _BY_AUDIT_SESSION),
    "pamservicename": ("sshd", _BY_AUDIT_SESSION),
    "chrootdirectory": ("none", "sshrc is not run, and a login's job shows only in its variables"),
}


def of_server(path: str, found: list[Setting], reinstall: str) -> Iterator[Finding]:
    """sshd's own dump is of one login, so the files must tell of the others."""
    needed = _needed()
    blocks = config_files.blocks_that_refuse(needed, found)
    for line in blocks:
        problem = f"{line.block} has its own AcceptEnv, so its logins lose {_lost(needed)}"
        mend = f"{reinstall}  # if that file is generated, add the mark to its template too"
        yield Finding("ssh-mark", problem, mend)
    for line in config_files.lists_of_blocks(found):
        if tuple(line.values) in (marks.FORWARDED, SENT):
            problem = (
                f"{line.block} has no AcceptEnv but ours, so its logins lose all other variables"
            )
            yield Finding("ssh-login", problem, reinstall, is_fault=False)
    for line in found:
        if line.keyword == "setenv" and {each.partition("=")[0] for each in line.values} & {
            *needed
        }:
            problem = f"the SetEnv at {line.place} overwrites the job's mark"
            yield Finding("ssh-mark", problem, _edit(line))
        elif line.keyword in _WEAKENING:
            harmless, effect = _WEAKENING[line.keyword]
            if [value.lower() for value in line.values] != [harmless]:
                scope = f", under {line.block}," if line.block else ""
                problem = f"by the setting at {line.place}{scope} {effect}"
                yield Finding("ssh-login", problem, _edit(line), is_fault=False)
    sshd = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin:/sbin") or "sshd"
    dump = commands.run(sshd, "-T", "-f", path, "-C", _ANY_LOGIN)
    lost = config_files.not_matched(needed, config_files.dumped(dump, "acceptenv"))
    if lost and not blocks:
        yield Finding("ssh-mark", f"sshd's AcceptEnv lacks {_lost(lost)}", reinstall)


def of_client(path: str, found: list[Setting], reinstall: str) -> Iterator[Finding]:
    """A site may keep the mark from outside hosts. This node's name stands for the other nodes'."""
    needed = _needed()
    dump = commands.run("ssh", "-F", path, "-G", proc.node_name())
    lost = config_files.not_matched(needed, config_files.dumped(dump, "sendenv"))
    clearing: list[Setting] = []
    is_sent = False
    for line in (each for each in found if each.keyword == "sendenv"):
        cleared = [value[1:] for value in line.values if value.startswith("-")]
        if not line.block and not config_files.not_matched(needed, line.values):
            clearing, is_sent = [], True
        elif is_sent and config_files.not_matched(needed, cleared) != list(needed):
            clearing.append(line)
    for line in clearing:
        scope = f", under {line.block}," if line.block else ""
        problem = f"the SendEnv at {line.place}{scope} takes out {_lost(needed)}"
        yield Finding("ssh-mark" if lost else "ssh-login", problem, _edit(line), bool(lost))
    if lost and not clearing:
        yield Finding("ssh-mark", f"ssh's SendEnv lacks {_lost(lost)}", reinstall)


def _needed() -> Sequence[str]:
    """The variables of the schedulers that are wired here; with none wired, those of all."""
    wired = (each for each in base.every() if install_notes.has(each.name))
    return [name for each in wired for name in each.forwarded] or marks.FORWARDED


def _lost(names: Sequence[str]) -> str:
    is_known = _needed() is not marks.FORWARDED
    return f"the job's mark ({' '.join(names)})" if is_known else "the job's mark"


def _edit(line: Setting) -> str:
    return f"$EDITOR +{line.number} {shlex.quote(line.path)}"
