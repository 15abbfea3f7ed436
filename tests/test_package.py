import shutil
import subprocess
import sys

from tests.support import REPOSITORY


def test_pip_install_from_a_git_url_gives_the_command_and_the_hooks(tmp_path):
    def run(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done
        return done.stdout

    source = tmp_path / "source"
    shutil.copytree(
        REPOSITORY,
        source,
        symlinks=True,
        ignore=shutil.ignore_patterns(".git", ".venv", ".*_cache"),
    )
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=t", "-c", "user.email=t@localhost", "commit", "-mx", cwd=source)
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", f"git+file://{source}")

    assert run("venv/bin/jobreaper", "--version").startswith("jobreaper ")
    (package,) = tmp_path.glob("venv/lib/*/site-packages/jobreaper")

    def modules(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.py")}

    assert modules(package) == modules(REPOSITORY / "lib/jobreaper")
    for hook in (REPOSITORY / "hooks").iterdir():
        assert (package / "hooks" / hook.name).read_bytes() == hook.read_bytes()
