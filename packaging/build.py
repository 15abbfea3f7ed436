"""Build the wheel, the .deb and the .rpm."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tree

from jobreaper import __version__

HERE = Path(__file__).resolve().parent
_PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
_SOURCES = ("LICENSE", "README.md", "pyproject.toml", "setup.cfg", "conf", "hooks", "lib")
_ROLE = "packaging/ansible"
_BUNDLED = ("ClusterShell", "structlog")
_FIND_BUNDLED = """
import sys

sys.path.insert(0, f"{__path__[0]}/_bundled")  # what the RHEL family has no package of
"""


def wheel(work: Path, options: argparse.Namespace) -> None:
    """From a copy, as setuptools would pack what an earlier build left."""
    for name in (*_SOURCES, _ROLE):
        tree.copy(tree.REPOSITORY / name, work / name)
    tree.add_help(work / "build/share")
    _run(*_PIP, "wheel", "--no-deps", "--wheel-dir", options.into, work)


def deb(work: Path, options: argparse.Namespace) -> None:
    tree.lay_out(work, "/usr/bin/python3", "usr/lib/python3/dist-packages")
    tree.copy(tree.REPOSITORY / "LICENSE", work / "usr/share/doc/jobreaper/copyright")
    size = sum(path.lstat().st_size for path in work.rglob("*")) // 1024
    tree.copy(HERE / "deb", work / "DEBIAN")
    control = work / "DEBIAN/control"
    control.write_text(control.read_text().format(version=__version__, size=size))
    tree.set_modes(work)
    _run("dpkg-deb", "--root-owner-group", "-Zxz", "--build", work, options.into)


def rpm(work: Path, options: argparse.Namespace) -> None:
    root, python = work / "root", options.rpm_python
    package = tree.lay_out(
        root, f"/usr/bin/python{python}", f"usr/lib/python{python}/site-packages"
    )
    tree.copy(tree.REPOSITORY / "LICENSE", root / "usr/share/licenses/jobreaper/LICENSE")
    fetched = work / "fetched"
    wheels = ("--no-deps", "--only-binary=:all:", f"--python-version={python}")
    _run(*_PIP, "install", *wheels, "--target", fetched, "-r", HERE / "rpm/bundled.txt")
    for path in (*(fetched / name for name in _BUNDLED), *fetched.glob("*.dist-info")):
        tree.copy(path, package / "_bundled" / path.name)
    with open(package / "__init__.py", "a") as file:
        file.write(_FIND_BUNDLED)
    tree.set_modes(root)
    macros = {
        "_topdir": work / "rpmbuild",
        "_rpmdir": options.into,
        "_build_name_fmt": f"jobreaper-{__version__}-1.noarch.rpm",
        "jobreaper_version": __version__,
        "python_version": python,
        "tree": root,
    }
    defines = (f"--define={name} {value}" for name, value in macros.items())
    _run("rpmbuild", "--quiet", "-bb", *defines, HERE / "rpm/jobreaper.spec")


def _run(*command: str | Path) -> None:
    if not shutil.which(command[0]):
        sys.exit(f"{command[0]} is missing: install it, or leave that kind out of PACKAGES")
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(done.stdout)


def main() -> None:
    builders = {"wheel": wheel, "deb": deb, "rpm": rpm}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=builders)
    parser.add_argument("--into", type=lambda name: Path(name).resolve(), default="dist")
    parser.add_argument("--rpm-python", default="3.9", metavar="X.Y")
    options = parser.parse_args()
    os.umask(0o022)
    options.into.mkdir(parents=True, exist_ok=True)
    for kind in options.kinds:
        with tempfile.TemporaryDirectory() as work:
            builders[kind](Path(work), options)
    for path in sorted(options.into.glob(f"jobreaper?{__version__}[-_]*")):
        print(os.path.relpath(path))


if __name__ == "__main__":
    main()
