"""The files that the .deb and the .rpm both carry, each in its place."""

from __future__ import annotations

import gzip
import os
import shutil
from pathlib import Path

import completion
import manual

from jobreaper.install import periodic, timer
from jobreaper.wiring import hook_files

REPOSITORY = Path(__file__).resolve().parent.parent
_HOOKS = "usr/libexec/jobreaper"
_DOCS = "usr/share/doc/jobreaper"
_COPIES = {
    "etc/jobreaper/jobreaper.yaml": "conf/jobreaper.yaml",
    "etc/jobreaper/conf.d": "conf/conf.d",
    "etc/logrotate.d/jobreaper": "conf/logrotate",
    "usr/share/ansible/roles/jobreaper": "packaging/ansible/jobreaper",
    f"{_DOCS}/README.md": "README.md",
    f"{_DOCS}/docs": "docs",
    f"{_DOCS}/conf": "conf",
}


def lay_out(root: Path, python: str, libraries: str) -> Path:
    """Returns the library's folder."""
    package = root / libraries / "jobreaper"
    copy(REPOSITORY / "lib/jobreaper", package)
    for target, source in _COPIES.items():
        copy(REPOSITORY / source, root / target)
    for name in hook_files.names():
        _write(root / _HOOKS / name, hook_files.render(name, python=python))
    (package / "hooks").symlink_to(os.path.relpath(root / _HOOKS, package))
    _write(root / "usr/bin/jobreaper", f"#!{python} -I\nimport jobreaper.__main__\n".encode())
    for name, text in timer.SWEEP.units(python).items():
        _write(root / periodic.PACKAGED_UNITS.lstrip("/") / name, text.encode())
    (root / "var/spool/jobreaper").mkdir(parents=True)
    add_help(root / "usr/share")
    for page in list(root.glob("usr/share/man/*/*")):
        _write(Path(f"{page}.gz"), gzip.compress(page.read_bytes(), mtime=0))
        page.unlink()
    return package


def add_help(share: Path) -> None:
    policy = (REPOSITORY / "conf/jobreaper.yaml").read_text()
    _write(share / "man/man8/jobreaper.8", manual.of_command().encode())
    _write(share / "man/man5/jobreaper.yaml.5", manual.of_policy(policy).encode())
    _write(share / "bash-completion/completions/jobreaper", completion.for_bash().encode())


def set_modes(root: Path) -> None:
    """Whatever the checkout's own are."""
    for path in (root, *root.rglob("*")):
        if not path.is_symlink():
            is_program = path.parent in (root / _HOOKS, root / "usr/bin", root / "DEBIAN")
            runs = path.is_dir() or (is_program and path.read_bytes().startswith(b"#!"))
            path.chmod(0o755 if runs else 0o644)


def copy(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    else:
        _write(target, source.read_bytes())


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
