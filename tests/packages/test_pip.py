import os
import shutil
import sys

import pytest

from tests.conftest import can_unshare, require
from tests.packages.conftest import output
from tests.support import REPOSITORY


@pytest.fixture
def git_url(tmp_path):
    source = tmp_path / "source"
    unwanted = shutil.ignore_patterns(".git", ".venv*", ".*_cache", "__pycache__", ".hypothesis")
    shutil.copytree(REPOSITORY, source, symlinks=True, ignore=unwanted)
    output("git", "init", cwd=source)
    output("git", "add", ".", cwd=source)
    output("git", "-c", "user.name=t", "-c", "user.email=t@localhost", "commit", "-mx", cwd=source)
    return f"git+file://{source}"


@pytest.mark.parametrize("kind", ["wheel", "git_url"])
def test_pip_gives_the_whole_library_with_its_hooks_and_the_demo_runs(kind, request, tmp_path):
    venv, policy = tmp_path / "venv", tmp_path / "policy.yaml"
    output(sys.executable, "-m", "venv", venv)
    output(venv / "bin/pip", "install", request.getfixturevalue(kind), cwd=tmp_path)

    (package,) = venv.glob("lib/*/site-packages/jobreaper")
    assert _modules(package) == _modules(REPOSITORY / "lib/jobreaper")
    for hook in (REPOSITORY / "hooks").iterdir():
        assert (package / "hooks" / hook.name).read_bytes() == hook.read_bytes()
    assert (venv / "share/jobreaper/jobreaper.yaml").exists()
    assert (venv / "share/man/man8/jobreaper.8").exists() == (kind == "wheel")

    policy.write_text(f"{{spool: {tmp_path}/spool, log: {tmp_path}/log}}")
    at_home = {"cwd": tmp_path, "env": {"PATH": os.defpath, "HOME": tmp_path}}
    demo = (venv / "bin/jobreaper", "demo", "--policy", policy)
    assert "was not touched" in output(*_with_own_run(tmp_path / "run"), *demo, **at_home)
    assert (tmp_path / "run/jobreaper").exists() == (os.geteuid() == 0)


def _with_own_run(folder):
    """Root's demo tracks its job in /run/jobreaper, which must not be this machine's."""
    if os.geteuid() != 0:
        return ()
    require(can_unshare(), "as root, this needs namespaces")
    folder.mkdir(0o755)
    return ("unshare", "--mount", "sh", "-c", 'mount --bind "$0" /run && exec "$@"', folder)


def _modules(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.py")}
