"""`install ssh` and `doctor` on sshd's files. A real sshd judges them where there is one."""

import os
import shutil
import subprocess

import pytest

from jobreaper.schedulers import commands, marks
from jobreaper.ssh import checks, config_files, install
from jobreaper.state import install_notes

SSHD = shutil.which("sshd", path=os.environ.get("SSHD_FOLDER", "/usr/sbin"))
MARK = "JOBREAPER_SLURM_JOB"
LOGINS = {
    "ana": "user=ana,host=a,addr=10.1.0.1,laddr=10.1.0.9,lport=22",
    "ben": "user=ben,host=b,addr=10.2.0.1,laddr=10.1.0.9,lport=2222",
}
# Each has one block that takes the mark from ana's logins.
SITES = {
    "user": {"": "AcceptEnv LANG\nMatch User ana\n    AcceptEnv TZ\n"},
    "address": {"": "Match Address 10.1.0.0/16\nAcceptEnv TZ\nAcceptEnv A\nMatch User ben\n"},
    "port": {"": "AcceptEnv LANG\nMatch LocalPort 22\nAcceptEnv TZ"},
    "all": {"": "Match User ben\nX11Forwarding no\nMatch all\nAcceptEnv TZ\n"},
    "as typed": {"": 'acceptenv LANG\r\nMATCH\tuser ana\r\n\tACCEPTENV = "TZ" # JOBREAPER_*\r\n'},
    "in a drop-in": {
        "": "Include FOLDER/sshd_config.d/*.conf\nAcceptEnv LANG\n",
        ".d/05-site.conf": "Match User ana\nAcceptEnv TZ\n",
        ".d/50-site.conf": "AcceptEnv LC_*\n",
    },
    "included by a block": {
        "": 'AcceptEnv LANG\nMatch User ana\nInclude "FOLDER/sshd_config her" FOLDER/none*\n',
        " her": "AcceptEnv TZ\n",
    },
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """No daemon is looked for, and only Slurm is wired."""
    monkeypatch.setattr(install, "_SERVER", str(tmp_path / "sshd_config"))
    monkeypatch.setattr(install_notes, "has", lambda name: name == "slurm")
    monkeypatch.setattr(commands, "run", lambda *command: f"AcceptEnv {MARK}\n")
    return tmp_path / "sshd_config"


def write(server, site):
    for ending, text in site.items():
        path = server.parent / f"{server.name}{ending}"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.replace("FOLDER", str(server.parent)).encode())


def contents(server):
    return {path: path.read_bytes() for path in server.parent.rglob("*") if path.is_file()}


def make(plan):
    for change in plan.changes:
        change.make()
    return plan


def wire():
    return make(install._accept(marks.FORWARDED, image=True))


def examine(path, check=checks.of_server):
    return list(check(str(path), config_files.settings(str(path), install._text), "install"))


@pytest.mark.parametrize("site", SITES)
def test_a_block_is_named_then_mended_and_then_left_as_it_was(server, site):
    write(server, SITES[site])
    before = contents(server)
    (found,) = examine(server)
    assert found.is_fault and "`Match " in found.problem and f"({MARK})" in found.problem
    wire()
    assert (examine(server), wire().changes) == ([], [])
    make(install._accept((), image=True))
    assert contents(server) == before


@pytest.mark.skipif(not SSHD, reason="needs sshd")
@pytest.mark.parametrize("site", SITES)
def test_sshd_then_accepts_the_mark_and_all_that_it_did_before(server, site):
    def accepted(user):
        # In its own namespaces it finds the folder that it wants, whoever runs the tests.
        script = 'mount -t tmpfs -o mode=755 tmpfs /run && mkdir /run/sshd && exec "$@"'
        command = [SSHD, "-T", "-f", server, "-h", key, "-C", LOGINS[user]]
        dump = subprocess.check_output(["unshare", "-rm", "sh", "-c", script, "-", *command])
        return set(config_files.dumped(dump.decode(), "acceptenv"))

    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs user namespaces")
    key = server.with_name("key")
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key], check=True)
    write(server, SITES[site])
    before = {user: accepted(user) for user in LOGINS}
    assert "TZ" in before["ana"]
    wire()
    for user in LOGINS:
        assert accepted(user) == before[user] | set(marks.FORWARDED)


def test_our_line_leaves_a_block_that_no_longer_has_a_list(server):
    """Alone there, it would take LANG from the block's logins."""
    write(server, SITES["user"])
    wire()
    server.write_text(server.read_text().replace("AcceptEnv TZ", "X11Forwarding no"))
    assert [(each.check, each.mend) for each in examine(server)] == [("ssh-login", "install")]
    wire()
    assert server.read_text().endswith("Match User ana\n    X11Forwarding no\n")


def test_a_block_that_accepts_the_mark_is_not_edited(server):
    write(server, {"": "Match User ana\nAcceptEnv LANG\nAcceptEnv *\n"})
    wire()
    assert server.read_text().endswith("\nMatch User ana\nAcceptEnv LANG\nAcceptEnv *\n")


def test_our_lines_are_found_after_an_editor_has_changed_the_line_ends(server):
    write(server, SITES["user"])
    wire()
    server.write_bytes(server.read_bytes().replace(b"\n", b"\r\n"))
    make(install._accept((), image=True))
    assert server.read_text() == SITES["user"][""]


def test_a_file_that_cannot_be_written_is_named_and_the_rest_is_wired(server, monkeypatch):
    write(server, SITES["in a drop-in"])
    monkeypatch.setattr(install, "_is_locked", lambda path: "05-site" in path)
    (advice,) = wire().advice
    (found,) = examine(server)
    assert "05-site.conf" in advice and "05-site.conf:1" in found.problem
    assert MARK in (server.parent / "sshd_config.d/10-jobreaper.conf").read_text()


def test_an_empty_main_file_outlasts_uninstall(server):
    server.touch()
    wire()
    make(install._accept((), image=True))
    assert server.read_text() == ""


def test_a_file_that_includes_itself_is_read_once(server):
    write(server, {"": "Include sshd_config sshd_config\nMatch User ana\nAcceptEnv TZ\n"})
    assert len(examine(server)) == 1


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"SetEnv A=b {MARK}=1", [("ssh-mark", True)]),
        ("PAMServiceName other", [("ssh-login", False)]),
        ("ChrootDirectory /jail", [("ssh-login", False)]),
        ("ChrootDirectory none", []),
        ("SetEnv A=b", []),
    ],
)
def test_other_settings_of_a_block(server, line, expected):
    write(server, {"": f"Match Group x\n{line}\n"})
    assert [(each.check, each.is_fault) for each in examine(server)] == expected


@pytest.mark.parametrize(
    ("dump", "faults"),
    [("acceptenv JOBREAPER_*", 0), (f"AcceptEnv {MARK}", 0), (f"AcceptEnv {MARK.lower()}", 1)],
)
def test_the_dump_may_have_its_keywords_in_either_case(server, monkeypatch, dump, faults):
    monkeypatch.setattr(commands, "run", lambda *command: f"Port 22\n\n{dump}\n")
    assert len(examine(server)) == faults


@pytest.mark.skipif(not shutil.which("ssh"), reason="needs ssh")
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"SendEnv -*\nSendEnv {MARK}\nHost *\nSendEnv -LC_*\n", []),
        (f"SendEnv {MARK}\nHost *\nSendEnv -*\n", [("ssh-mark", True)]),
        (f"SendEnv {MARK}\nHost *.invalid\nSendEnv -JOB*\n", [("ssh-login", False)]),
        ("SendEnv LANG\n", [("ssh-mark", True)]),
    ],
)
def test_a_block_of_the_client_that_takes_the_mark_out(server, monkeypatch, text, expected):
    monkeypatch.setattr(commands, "run", lambda *words: subprocess.check_output(words, text=True))
    server.write_text(text)
    assert [(each.check, each.is_fault) for each in examine(server, checks.of_client)] == expected
