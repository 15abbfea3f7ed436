"""Wire this node's sshd and ssh, and unwire them. Our lines in each file lie between two marks."""

from __future__ import annotations

import os
import re
import shutil
import signal
from functools import partial

from jobreaper import dropbox, marks
from jobreaper.errors import Failure, UsageError
from jobreaper.kernel import proc, sessions, signals
from jobreaper.light_typing import Any
from jobreaper.logins import claims
from jobreaper.schedulers import commands, hook_files, wiring
from jobreaper.schedulers.ssh import pam
from jobreaper.schedulers.wiring import Change, Plan, Wish

PAM = "/etc/pam.d/sshd"
SSHRC = "/etc/ssh/sshrc"
_SERVER = "/etc/ssh/sshd_config"
CLIENT = "/etc/ssh/ssh_config"
PAM_HOOK = f"{hook_files.FOLDER}/pam_session"
SSHRC_HOOK = f"{hook_files.FOLDER}/sshrc"

_BEGIN, _END = "# begin jobreaper\n", "# end jobreaper\n"
_OUR_BLOCK = re.compile(f"(?ms)^{_BEGIN}.*?^{_END}")
_NOTE_CLAIM = f"/bin/sh {SSHRC_HOOK} </dev/null >/dev/null 2>&1\n"
# sshd leaves this to an sshrc where there is one; see SSHRC in sshd(8).
_XAUTH = """\
if read -r protocol cookie && [ -n "$DISPLAY" ]; then
    case $DISPLAY in localhost:*) display=unix:${DISPLAY#localhost:} ;; *) display=$DISPLAY ;; esac
    printf 'remove %s\\nadd %s %s %s\\n' "$display" "$display" "$protocol" "$cookie" | XAUTH -q -
fi
"""


def on_node(wish: Wish, order: Any) -> Plan:
    if wish.queues or wish.observe:
        raise UsageError("ssh has no queues and no mode: a login is treated as its job is")
    if not os.path.exists(_SERVER):
        raise Failure(f"there is no {_SERVER}")
    if wish.remove:
        return _uninstall()
    warnings, plan = wiring.check_interpreter(), plan_install()
    return plan._replace(advice=[*warnings, *plan.advice])


def plan_install() -> Plan:
    advice = []
    changes = [
        *wiring.write_file(PAM_HOOK, hook_files.render("pam_session"), 0o755),
        *wiring.write_file(SSHRC_HOOK, hook_files.render("sshrc"), 0o755),
        *wiring.make_dropbox(claims.FOLDER),
    ]
    place = pam.latest_safe_place(_OUR_BLOCK.sub("", _text(PAM)))
    if os.path.exists(PAM) and place is not None:
        line = f"session optional pam_exec.so quiet type=open_session {PAM_HOOK}\n"
        changes += _edit(PAM, line, place)
    else:
        why = "may read users' own variables in its auth stack" if place is None else "is missing"
        advice.append(f"{PAM} {why}, so logins are told apart by their audit session.")
        changes += _edit(PAM, "")
    sites_own = _OUR_BLOCK.sub("", _text(SSHRC)).strip()
    xauth = _XAUTH.replace(
        "XAUTH", shutil.which("xauth", path="/usr/bin:/usr/X11R6/bin") or "xauth"
    )
    changes += _edit(SSHRC, _NOTE_CLAIM + ("" if sites_own else xauth))
    variables = " ".join(marks.FORWARDED)
    changes += _edit(_settings_file(CLIENT), f"SendEnv {variables}\n")
    return Plan(changes + _edit_server(_settings_file(_SERVER), f"AcceptEnv {variables}\n"), advice)


def _uninstall() -> Plan:
    changes = [
        change for path in (PAM, SSHRC, CLIENT, _drop_in(CLIENT)) for change in _edit(path, "")
    ]
    changes += _edit_server(_SERVER, "") + _edit_server(_drop_in(_SERVER), "")
    changes += wiring.remove_file(PAM_HOOK) + wiring.remove_file(SSHRC_HOOK)
    if os.path.isdir(claims.FOLDER):
        # Kept, they would pass for all of a login's sessions, though later ones go unnoted.
        changes.append(Change(f"remove {claims.FOLDER}", partial(dropbox.remove, claims.FOLDER)))
    return Plan(changes)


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
    return os.fsdecode(wiring.read_file(path) or b"")


def _edit(path: str, lines: str, place: int | None = None) -> list[Change]:
    """Puts our lines at that offset in the site's own, or else first. With none, takes them out."""
    old = _text(path)
    rest = _OUR_BLOCK.sub("", old)
    if place is None:
        place = rest.find("\n") + 1 if rest.startswith("#!") else 0
    head = rest[:place] + "\n" * (rest[:place][-1:] not in ("", "\n"))
    new = f"{head}{_BEGIN}{lines}{_END}{rest[place:]}" if lines else rest
    if new == old:
        return []
    return wiring.rewrite_file(path, os.fsencode(new)) if new else wiring.remove_file(path)


def _edit_server(path: str, lines: str) -> list[Change]:
    """An sshd that is told to read a config that it refuses exits, and locks everybody out."""
    if not (changes := _edit(path, lines)):
        return []
    listener = proc.read(sessions.sshd_pid() or 0)
    if not listener or listener.uid != 0 or listener.name != "sshd" or os.geteuid() != 0:
        return changes
    check = partial(commands.run, proc.program(listener.pid), "-t")
    check()  # a fault of the site's own stops us before anything is changed

    def reread() -> None:
        check()
        signals.send(listener.id, signal.SIGHUP)

    return [*changes, Change("have sshd read its config again", reread)]
