"""The lines of slurm.conf that name our scripts, and the site's own hooks that they replace.

Our scripts run the site's hooks. `install` writes those into the scripts and into site.json. Where
nodes get slurm.conf from a controller or a template, that file is all that they share. So there
the site's hook stays in it, as a comment that our scripts read:

    Prolog=/etc/slurm/jobreaper/slurm_prolog
    #jobreaper: Prolog=/site/prolog
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping

from jobreaper.errors import Failure
from jobreaper.light_typing import NamedTuple
from jobreaper.schedulers.slurm import conf_source
from jobreaper.schedulers.slurm.conf import Conf, Setting
from jobreaper.state import formats
from jobreaper.wiring import hook_files, plans

ROOT_SCRIPTS = {"Prolog": "slurm_prolog", "Epilog": "slurm_epilog"}
TASK_SCRIPTS = {"TaskProlog": "slurm_task_prolog", "TaskEpilog": "slurm_task_epilog"}
SCRIPTS = {**ROOT_SCRIPTS, **TASK_SCRIPTS}
# For hosts that cannot tell where the others keep slurm.conf.
USUAL_FOLDER = "/etc/slurm/jobreaper"
SITE_HOOKS = formats.Kind(
    1,
    dict.fromkeys(("Prolog", "Epilog", "TaskProlog", "TaskEpilog?"), str),
    "put the site's own Prolog, Epilog, TaskProlog and TaskEpilog back in slurm.conf,"
    " remove this file, and run install again",
)

_ADDED = "  # jobreaper"
# The scripts have the same pattern, for sed.
_COMMENT = r"(?im)^[ \t]*#[ \t]*jobreaper:[ \t]*{key}[ \t]*=(.*)\n?"


class Place(NamedTuple):
    """Where one of our settings is in slurm.conf, or belongs."""

    site_hook: str = ""  # that our script is to run
    is_wired: bool = False
    replaces: Setting | None = None
    precedes: Setting | None = None


class Edit(NamedTuple):
    path: str
    start: int
    end: int
    text: str


def folder_beside(conf: Conf) -> str:
    """Beside the file itself, which nodes may share through a link."""
    return f"{os.path.dirname(os.path.realpath(conf.path))}/jobreaper"


def folder_of(source: conf_source.Source) -> str:
    """Of our scripts. One that slurm.conf names already is kept, as other nodes use it."""
    beside = folder_beside(source.conf)
    for key, name in SCRIPTS.items():
        for setting in source.conf.settings(key):
            folder, _, named = setting.value.rpartition("/")
            is_known = folder in (beside, USUAL_FOLDER) or os.path.exists(f"{folder}/site.json")
            if named == name and is_known:
                return folder
    return USUAL_FOLDER if source.is_copy or source.is_sent_to_nodes else beside


def in_force(conf: Conf, key: str) -> list[Setting]:
    found = conf.settings(key)
    if len(found) > 1 and key in ROOT_SCRIPTS and conf_source.runs_every_line():
        return found
    return found[-1:]


def is_wired(conf: Conf, folder: str, key: str) -> bool:
    return any(each.value == f"{folder}/{SCRIPTS[key]}" for each in in_force(conf, key))


def wired_keys(conf: Conf, folder: str) -> list[str]:
    return [key for key in SCRIPTS if is_wired(conf, folder, key)]


def commented_hook(conf: Conf, key: str) -> str:
    found = re.search(_COMMENT.format(key=key), conf.text(conf.path))
    return re.sub(r"\s+#.*", "", found[1].strip()).replace('"', "") if found else ""


def has_comments(conf: Conf) -> bool:
    return any(commented_hook(conf, key) for key in SCRIPTS)


def misplaced_comment(conf: Conf) -> str | None:
    """An included file that has a comment of ours, where the scripts would not see it."""
    paths = set(conf.files()) - {conf.path}
    pattern = _COMMENT.format(key=f"(?:{'|'.join(SCRIPTS)})")
    return next((path for path in sorted(paths) if re.search(pattern, conf.text(path))), None)


def absolute(conf: Conf, hook: str) -> str:
    """Slurm takes a relative hook from slurm.conf's folder."""
    return hook and os.path.join(os.path.dirname(conf.path), hook)


def place_of(source: conf_source.Source, folder: str, key: str) -> Place:
    conf = source.conf
    lines = in_force(conf, key)
    if is_wired(conf, folder, key):
        return Place(replaced_hook(conf, folder, key), is_wired=True)
    if not lines:
        return Place()
    if by_hand := [each for each in lines if hook_files.is_our_command(each.value)]:
        return Place(_written_hook(by_hand[0].value), replaces=by_hand[0])
    # The controller sends a hook with a relative name to the nodes, but only while a line names it.
    is_sent = source.is_configless and lines[0].value[:1] not in ("/", "")
    if len(lines) > 1 or (is_sent and key in ROOT_SCRIPTS and conf_source.runs_every_line()):
        return Place(precedes=lines[0])  # first, as a line that fails stops the rest
    if is_sent:
        raise Failure(
            f"configless nodes would no longer be sent {key}={lines[0].value}:"
            " put that script on every node, and name it by its full path"
        )
    return Place(lines[0].value, replaces=lines[0])


def replaced_hook(conf: Conf, folder: str, key: str) -> str:
    """The site's hook that our script runs, for a setting that names our script."""
    if commented := commented_hook(conf, key):
        return commented
    stored = SITE_HOOKS.read(f"{folder}/site.json", dict) or {}
    if key in stored:
        return str(stored[key])
    # An earlier release that shares the folder rewrites site.json without the TaskEpilog.
    return _written_hook(f"{folder}/{SCRIPTS[key]}")


def _written_hook(script_path: str) -> str:
    """By `install`, or by an admin who wired by hand."""
    script = os.fsdecode(plans.read_file(script_path) or b"")
    written = re.search(r"(?m)^SITE_HOOK=(\S.*)", script)
    return shlex.split(written[1])[0] if written else ""


def keys_with_lost_hooks(conf: Conf, folder: str) -> list[str]:
    """Our script may have replaced a site's hook there, on a host that alone has the note of it."""
    if os.path.exists(f"{folder}/site.json") or has_comments(conf):
        return []
    return [
        key
        for key, name in SCRIPTS.items()
        if not os.path.exists(script := f"{folder}/{name}")
        for each in in_force(conf, key)
        if each.value == script and not conf.text(each.path).startswith(_ADDED, each.end)
    ]


def as_lines(conf: Conf | None, folder: str, places: Mapping[str, Place]) -> Iterator[str]:
    """For an admin to put in a template."""
    for key, place in places.items():
        if place.precedes or (conf and len(in_force(conf, key)) > 1):
            yield f"# Keep your own {key} lines, after this one."
        yield f"{key}={_quoted(f'{folder}/{SCRIPTS[key]}')}"
        if conf and place.site_hook:
            yield f"#jobreaper: {key}={absolute(conf, place.site_hook)}"


def wiring_edits(
    conf: Conf, folder: str, places: Mapping[str, Place], *, with_comments: bool
) -> Iterator[Edit]:
    for key, place in places.items():
        ours = _quoted(f"{folder}/{SCRIPTS[key]}")
        if old := place.replaces:
            yield Edit(old.path, old.start, old.end, ours)
        elif first := place.precedes:
            start = conf.text(first.path).rfind("\n", 0, _start_of_key(conf, key, first)) + 1
            yield Edit(first.path, start, start, f"{key}={ours}{_ADDED}\n")
        elif not place.is_wired:
            yield _appended(conf, f"{key}={ours}{_ADDED}")
        hook = absolute(conf, place.site_hook) if with_comments else ""
        if absolute(conf, commented_hook(conf, key)) != hook:
            yield from _without_comments(conf, key)
            if hook:
                yield _appended(conf, f"#jobreaper: {key}={hook}")


def unwiring_edits(conf: Conf, folder: str) -> Iterator[Edit]:
    for key, name in SCRIPTS.items():
        ours = [each for each in conf.settings(key) if each.value == f"{folder}/{name}"]
        if ours and (hook := replaced_hook(conf, folder, key)):
            last = ours.pop()
            yield Edit(last.path, last.start, last.end, _quoted(hook))
        for each in ours:
            added = re.compile(rf"(?:{_ADDED}\r?\n)?").match(conf.text(each.path), each.end)
            end = added.end() if added else each.end
            yield Edit(each.path, _start_of_key(conf, key, each), end, "")
        yield from _without_comments(conf, key)


def edited_texts(conf: Conf, edits: list[Edit]) -> dict[str, str]:
    """By path. The edits do not overlap, and those at one place keep their order."""
    texts = {}
    for path in dict.fromkeys(edit.path for edit in edits):
        old, new, done = conf.text(path), "", 0
        for edit in sorted((e for e in edits if e.path == path), key=lambda e: e.start):
            new += old[done : edit.start]
            is_new_line = edit.start == len(old) and edit.text.endswith("\n")
            new += "\n" * (is_new_line and new[-1:] not in ("", "\n")) + edit.text
            done = edit.end
        texts[path] = new + old[done:]
    return texts


def check_editable(conf: Conf) -> None:
    """Refuses a file in which a line of ours would run together with the text beside it."""
    if "\0" in "".join(map(conf.text, conf.files())):
        raise Failure(f"{conf.path} or a file that it includes is not plain text: it holds a NUL")
    if conf.ends_in_open_line():
        raise Failure(f"{conf.path} ends in a backslash, which would swallow the next line")
    for key in SCRIPTS:
        for _, path, start, end in conf.settings(key):
            before, after = conf.text(path)[:start], conf.text(path)[end : end + 1]
            if not before.rstrip("\\ \t\r\n").endswith("=") or after not in "# \t\r\n":
                raise Failure(f"{path}: the line with {key} is not KEY=VALUE")


def _appended(conf: Conf, line: str) -> Edit:
    end = len(conf.text(conf.path))
    return Edit(conf.path, end, end, f"{line}\n")


def _without_comments(conf: Conf, key: str) -> Iterator[Edit]:
    for found in re.finditer(_COMMENT.format(key=key), conf.text(conf.path)):
        yield Edit(conf.path, found.start(), found.end(), "")


def _start_of_key(conf: Conf, key: str, setting: Setting) -> int:
    before = conf.text(setting.path)[: setting.start]
    return max(found.start(1) for found in re.finditer(rf"(?im)^\s*({key})\s*=", before))


def _quoted(value: str) -> str:
    value = value.replace("#", "\\#")
    return f'"{value}"' if " " in value else value
