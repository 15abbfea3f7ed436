"""Wires this node's sshd and ssh, unwires them and checks them.

Our lines in each file lie between two comments, by which `uninstall` finds them.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from functools import partial

from jobreaper import config
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure, UsageError
from jobreaper.kernel import proc, sessions, signals
from jobreaper.light_typing import Any
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import Change, Finding, InstallRequest, Plan
from jobreaper.ssh import checks, config_files, pam, tmpdir
from jobreaper.state import login_claims, user_folders
from jobreaper.wiring import findings, hook_files, plans

PAM = "/etc/pam.d/sshd"
SSHRC = "/etc/ssh/sshrc"
_SERVER = "/etc/ssh/sshd_config"
CLIENT = "/etc/ssh/ssh_config"
PAM_HOOK = hook_files.path("pam_session")
SSHRC_HOOK = hook_files.path("sshrc")

_BEGIN, _END = "# begin jobreaper\n", "# end jobreaper\n"
_OUR_BLOCK = re.compile(  # as an editor may have left it
    r"(?ms)^[ \t]*# begin jobreaper[ \t\r]*\n.*?^[ \t]*# end jobreaper[ \t\r]*(?:\n|\Z)"
)
_NOTE_CLAIM = "/bin/sh {} </dev/null >/dev/null 2>&1\n"
# sshd leaves this to an sshrc where there is one; see SSHRC in sshd(8).
_XAUTH = """\
if read -r protocol cookie && [ -n "$DISPLAY" ]; then
    case $DISPLAY in localhost:*) display=unix:${DISPLAY#localhost:} ;; *) display=$DISPLAY ;; esac
    printf 'remove %s\\nadd %s %s %s\\n' "$display" "$display" "$protocol" "$cookie" | XAUTH -q -
fi
"""


def on_node(wanted: InstallRequest, order: Any) -> Plan:
    if wanted.queues or wanted.observe:
        raise UsageError("ssh has no queues and no mode: a login is treated as its job is")
    if not os.path.exists(_SERVER):
        raise Failure(f"there is no {_SERVER}")
    if wanted.remove:
        return _uninstall(image=wanted.image)
    warnings, plan = plans.check_interpreter(), _install(PAM_HOOK, SSHRC_HOOK, image=wanted.image)
    policy, fault = config.load_for_hook()
    shells = [] if fault else _set_tmpdir(tmpdir.files_for(policy))
    return Plan([*shells, *plan.changes], [*warnings, *plan.advice])


def _install(pam_hook: str, sshrc_hook: str, *, image: bool = False) -> Plan:
    advice = []
    changes = [
        *plans.write_hook("pam_session", hook_files.render("pam_session")),
        *plans.write_hook("sshrc", hook_files.render("sshrc")),
        *plans.make_user_folders(login_claims.FOLDER),
    ]
    place = pam.latest_safe_place(_OUR_BLOCK.sub("", _text(PAM)))
    if os.path.exists(PAM) and place is not None:
        line = f"session optional pam_exec.so quiet type=open_session {pam_hook}\n"
        changes += _edit(PAM, line, place)
    else:
        why = "may read users' own variables in its auth stack" if place is None else "is missing"
        advice.append(f"{PAM} {why}, so logins are told apart by their audit session.")
        changes += _edit(PAM, "")
    sites_own = _OUR_BLOCK.sub("", _text(SSHRC)).strip()
    xauth = _XAUTH.replace(
        "XAUTH", shutil.which("xauth", path="/usr/bin:/usr/X11R6/bin") or "xauth"
    )
    changes += _edit(SSHRC, _NOTE_CLAIM.format(sshrc_hook) + ("" if sites_own else xauth))
    variables = " ".join(checks.SENT)
    changes += _edit(_settings_file(CLIENT), f"SendEnv {variables}\n")
    server = _accept(checks.SENT, image=image)
    return Plan(changes + server.changes, [*advice, *server.advice])


def _uninstall(*, image: bool) -> Plan:
    changes = [
        change for path in (PAM, SSHRC, CLIENT, _drop_in(CLIENT)) for change in _edit(path, "")
    ]
    changes += _set_tmpdir(()) + _accept((), image=image).changes
    changes += plans.remove_hook("pam_session") + plans.remove_hook("sshrc")
    changes += plans.stop_making_at_boot(login_claims.FOLDER)
    if os.path.isdir(login_claims.FOLDER):
        # Old claims would pass for all of a login's sessions, though later ones go unnoted.
        remove = partial(user_folders.remove, login_claims.FOLDER)
        changes.append(Change(f"remove {login_claims.FOLDER}", remove))
    return Plan(changes)


def _set_tmpdir(paths: Sequence[str]) -> list[Change]:
    """Puts our lines in these files of the shells', and takes them out of the others."""
    edits = (_edit(path, tmpdir.LINES if path in paths else "") for path in tmpdir.FILES)
    return [change for changes in edits for change in changes]


def _drop_in(main: str) -> str:
    return f"{main}.d/10-jobreaper.conf"


def _settings_file(main: str) -> str:
    """A drop-in, if the main file reads those ahead of any `Host` or `Match`."""
    common_part = re.split(r"(?im)^[ \t]*(?:host|match)[ \t=]", _text(main))[0]
    includes = re.search(
        rf"(?im)^[ \t]*include[ \t]+{re.escape(main)}\.d/\*\.conf\s*$", common_part
    )
    return _drop_in(main) if includes else main


def _text(path: str) -> str:
    return os.fsdecode(plans.read_file(path) or b"")


def _sites_text(path: str) -> str:
    return _OUR_BLOCK.sub("", _text(path))


def _edit(path: str, lines: str, place: int | None = None) -> list[Change]:
    """Puts our lines at that offset in the site's own, or else first. With none, takes them out."""
    rest = _sites_text(path)
    if place is None:
        place = rest.find("\n") + 1 if rest.startswith("#!") else 0
    head = rest[:place] + "\n" * (rest[:place][-1:] not in ("", "\n"))
    new = f"{head}{_BEGIN}{lines}{_END}{rest[place:]}" if lines else rest
    return _save(path, new)


def _save(path: str, new: str) -> list[Change]:
    if new == _text(path):
        return []
    if new or path == os.path.realpath(_SERVER):  # sshd does not start without that file
        return plans.rewrite_file(path, os.fsencode(new))
    return plans.remove_file(path)


def _accept(variables: Sequence[str], *, image: bool) -> Plan:
    """Has sshd accept them, also in each `Match` block with a list of its own. None undoes that."""
    ours = f"{_BEGIN}AcceptEnv {' '.join(variables)}\n{_END}"
    found = config_files.settings(_SERVER, _sites_text)
    # By real path, as a file may be included twice. One that no longer is may have our lines.
    paths = [_SERVER, *glob.glob(f"{glob.escape(_SERVER)}.d/*.conf")]
    for include in (each for each in found if each.keyword == "include"):
        paths += config_files.included(_SERVER, include)
    offsets: dict[str, set[int]] = {os.path.realpath(path): set() for path in paths}
    for line in config_files.blocks_that_refuse(variables, found):
        offsets[os.path.realpath(line.path)].add(line.offset)
    common = os.path.realpath(_settings_file(_SERVER))
    if variables:
        offsets.setdefault(common, set()).add(0)
    changes, advice = [], []
    for path in offsets:
        text = _sites_text(path)
        for offset in sorted(offsets[path], reverse=True):
            text = text[:offset] + ours + text[offset:]
        if (edits := _save(path, text)) and variables and path != common and _is_locked(path):
            advice.append(
                f"Warning: {path} cannot be written. Add to the AcceptEnv of each Match block"
                f" there: {' '.join(variables)}"
            )
        else:
            changes += edits
    return Plan(changes if image or not changes else _with_reload(changes), advice)


def _is_locked(path: str) -> bool:
    """Immutable, or on a file system that is read-only."""
    return os.geteuid() == 0 and not os.access(path, os.W_OK)


def _with_reload(changes: list[Change]) -> list[Change]:
    """An sshd that is told to read a config that it refuses exits, and locks everybody out."""
    listener = proc.read(sessions.sshd_pid() or 0)
    if not listener or listener.uid != 0 or listener.name != "sshd" or os.geteuid() != 0:
        return changes
    check = partial(commands.run, proc.program(listener.pid), "-t")
    check()  # a fault of the site's own stops us before anything is changed

    def reread() -> None:
        check()
        signals.ask_to_reload(listener.id)

    return [*changes, Change("have sshd read its config again", reread)]


def examine(policy: Policy, reinstall: str) -> Iterator[Finding]:
    yield from checks.of_client(CLIENT, config_files.settings(CLIENT, _text), reinstall)
    yield from checks.of_server(_SERVER, config_files.settings(_SERVER, _text), reinstall)
    for path in (SSHRC_HOOK, PAM_HOOK):
        yield from findings.of_hook(path, reinstall, only_root=path == PAM_HOOK)
    for change in _install(*map(hook_files.path_in_use, ("pam_session", "sshrc"))).changes:
        if change.description.endswith((SSHRC, PAM, login_claims.FOLDER)):
            problem = f"{change.description.split()[-1]} is not as `install` would leave it"
            yield Finding("ssh-mark", problem, reinstall)
    for path in (each for each in tmpdir.files_for(policy) if tmpdir.LINES not in _text(each)):
        problem = f"{path} lacks our lines, so a job's ssh logins may get no TMPDIR"
        yield Finding("ssh-login", problem, reinstall, is_fault=False)


def hooks_in_force() -> Iterator[str]:
    """None that matter: a login goes on as before when our hooks are gone."""
    return iter(())
