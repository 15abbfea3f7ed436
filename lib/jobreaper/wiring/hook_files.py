"""The hook scripts, made to run under the interpreter that has this library."""

from __future__ import annotations

import os
import sys

import jobreaper
from jobreaper import files, state

# SELinux lets daemons run what is under /usr/libexec, and not what is under /var/lib.
FOLDER = "/usr/libexec/jobreaper/installed"
# Release ce4048b wrote its hooks here. Running jobs, and settings that it made, still call them.
EARLIER_FOLDER = f"{state.FOLDER}/hooks"
# In a hook that begins as a shell script, so that it can stand aside when Python cannot start.
_PYTHON_SETTING = "\nHOOK_PYTHON="
_SHARED_BASH = "_shared.bash"
_SHARED_PLACE = f"# `install` and `jobreaper hooks` put {_SHARED_BASH} in place of this paragraph."


def folder_to_write() -> str:
    """A node whose /usr is read-only, and was not wired in its image, has only the earlier one."""
    above = "/usr/libexec" if os.path.isdir("/usr/libexec") else "/usr"
    is_closed = os.statvfs(above).f_flag & os.ST_RDONLY and not os.path.isdir(FOLDER)
    return EARLIER_FOLDER if is_closed else FOLDER


def path(name: str) -> str:
    """Where `install` writes a hook."""
    return f"{folder_to_write()}/{name}"


def paths(name: str) -> tuple[str, str]:
    """Where this release or an earlier one may have written it."""
    return f"{FOLDER}/{name}", f"{EARLIER_FOLDER}/{name}"


def path_in_use(name: str) -> str:
    """The earlier one from an upgrade until the next `install`, which makes a link of it."""
    earlier = f"{EARLIER_FOLDER}/{name}"
    return earlier if os.path.isfile(earlier) and not os.path.islink(earlier) else path(name)


def is_installed(program: str) -> bool:
    """Whether `install` wrote it, as opposed to an admin who wires by hand."""
    return program.startswith((f"{FOLDER}/", f"{EARLIER_FOLDER}/"))


def shipped_folder() -> str:
    """Inside the package when installed; beside `lib` in a checkout."""
    package = os.path.dirname(os.path.realpath(jobreaper.__file__))
    installed = f"{package}/hooks"
    return installed if os.path.isdir(installed) else os.path.normpath(f"{package}/../../hooks")


def names() -> list[str]:
    found = (entry.name for entry in os.scandir(shipped_folder()) if entry.is_file())
    return sorted(name for name in found if not name.startswith(("_", ".")))


def render(name: str, *, python: str = sys.executable, **constants: str) -> bytes:
    """The script, with its Python set and each `NAME = ""` in `constants` filled in."""
    first_line, _, script = _shipped(name).partition("\n")
    head, place, rest = script.partition(_SHARED_PLACE)
    if place:
        script = head + _shipped(_SHARED_BASH) + "\n" + rest.partition("\n\n")[2]
    if "python" in first_line:
        first_line = f"#!{python} -I"
    head, setting, rest = script.partition(_PYTHON_SETTING)
    if setting:
        script = head + setting + _bash_word(python) + rest[rest.index("\n") :]
    word = _bash_word if setting else _shell_word
    for constant, value in constants.items():
        script = script.replace(f'\n{constant} = ""\n', f"\n{constant} = {value!a}\n")
        script = script.replace(f'\n{constant}=""\n', f"\n{constant}={word(value)}\n")
    return os.fsencode(f"{first_line}\n{script}")


def python_of(script: bytes) -> str:
    """The interpreter that `render` has set; empty for a script that needs none."""
    text = os.fsdecode(script)
    if word := text.partition(_PYTHON_SETTING)[2].partition("\n")[0]:
        escaped = os.fsencode(word.removeprefix("$").strip("'"))
        return os.fsdecode(escaped.decode("unicode_escape").encode("latin-1"))
    program = text.partition("\n")[0].removeprefix("#!").partition(" ")[0]
    return program if "python" in program else ""


def is_current(name: str, script: bytes) -> bool:
    """Whether `render` would give it, with some Python and some constants."""
    rendered = render(name, python=python_of(script) or sys.executable)
    shipped, written = (text.split(b"\n")[1:] for text in (rendered, script))
    return len(shipped) == len(written) and all(
        new == old or (new.endswith(b'""') and old.startswith(new[:-2]))
        for new, old in zip(shipped, written)
    )


def _shipped(name: str) -> str:
    with open(f"{shipped_folder()}/{name}", encoding="utf-8") as file:
        return file.read()


def _shell_word(text: str) -> str:
    import shlex  # hooks load this module too

    return shlex.quote(text)


def _bash_word(text: str) -> str:
    """Also valid inside the Python string that holds a hook's shell part."""
    if _shell_word(text) == text:
        return text
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(text)) + "'"


def is_ours(script: bytes) -> bool:
    return script.partition(b"\n")[2].lstrip(b'"# ').startswith(b"jobreaper's ")


def is_our_command(command: str) -> bool:
    """Whether a scheduler's setting runs one of our hooks, wherever an admin has put it."""
    program = command.partition(" ")[0]
    if is_installed(program):
        return True
    try:
        return program.startswith("/") and is_ours(files.read_plain(program, 1024, follow=True))
    except OSError:
        return False
