"""The man pages and the completion, as the .deb carries them."""

import re
import shutil
import subprocess

import pytest
import yaml

from jobreaper.cli import main
from tests.conftest import require
from tests.packages.conftest import output
from tests.support import REPOSITORY


@pytest.fixture(scope="module")
def share(deb, tmp_path_factory):
    root = tmp_path_factory.mktemp("unpacked")
    output("dpkg-deb", "--extract", deb, root)
    return root / "usr/share"


def page(path):
    require(shutil.which("man"), "this needs man")
    done = subprocess.run(["man", "--warnings", "-l", path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("command", main.COMMANDS)
def test_each_commands_help_has_an_example_and_the_man_page_has_all_of_it(command, share, capsys):
    with pytest.raises(SystemExit):
        main.main([command, "--help"])
    usage, _, example = capsys.readouterr().out.partition("example:\n")
    assert example.strip().startswith(f"jobreaper {command}")
    section = page(share / "man/man8/jobreaper.8.gz").partition(f"\n   {command}\n")[2]
    section = re.split(r"\n   \w", section)[0]
    assert set(re.findall(r"--\w[\w-]*", usage)) - {"--help"} <= set(re.findall(r"[\w-]+", section))
    assert example.strip() in section


def test_the_policys_man_page_has_every_key(share):
    keys = list(yaml.safe_load((REPOSITORY / "conf/jobreaper.yaml").read_text()))
    titles = re.findall(r"(?m)^   (\w.*)", page(share / "man/man5/jobreaper.yaml.5.gz"))
    assert ", ".join(titles).split(", ") == keys


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("jobreaper re", "report reap reboot"),
        ("/usr/bin/jobreaper do", "doctor"),
        ("jobreaper install s", "sge slurm ssh"),
        ("jobreaper install sge --o", "--observe"),
        ("jobreaper install --queue s", ""),
        ("jobreaper reboot t", "tick"),
        ("jobreaper nonsense t", ""),
    ],
)
def test_completion(share, typed, offered):
    script = f"""
        . {share}/bash-completion/completions/jobreaper
        COMP_WORDS=({typed}) COMP_CWORD={typed.count(" ")}
        $(complete -p jobreaper | cut -d' ' -f3) && echo "${{COMPREPLY[*]}}"
    """
    assert output("bash", "-c", script).strip() == offered
