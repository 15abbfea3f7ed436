"""Input past a limit of docs/limits.md is refused, with little memory and CPU time."""

import json
import os
import subprocess
import sys

import pytest

from jobreaper.cluster import REPLY_PREFIX, calls, node_sets
from jobreaper.collect.changes import Changes
from jobreaper.errors import UsageError
from jobreaper.spool import record
from jobreaper.state import formats
from tests.spool import sample
from tests.support import REPOSITORY

pytestmark = pytest.mark.slow

TOO_MANY = "limit of 20000 nodes"
ALIASES = (
    "program_stages: &p {"
    + ", ".join(["a: &s [{signal: KILL, wait: 1}]", *(f"p{n}: *s" for n in range(900))])
    + "}\nqueues: {"
    + ", ".join(f"q{n}: {{program_stages: *p}}" for n in range(900))
    + "}"
)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ps", "-w", "node[1-999999999]"], TOO_MANY),
        (["list", "--node", "a[1-999]b[1-999]c[1-999]"], TOO_MANY),
        (["why", "1", "-w", "a1[1-999999999]"], TOO_MANY),
        (["show", "1", "-w", "a,b![1-9_999_999_999]"], TOO_MANY),
        (["collect", "-w", "a[-999999999-999999999]"], TOO_MANY),
        (["list", "-w", ",".join(f"a{n}b[1-99999]" for n in range(5000))], TOO_MANY),
        (["list", "-w", "@rack[1-999999999]"], TOO_MANY),
        (["list", "-w", "@huge"], TOO_MANY),
        (["list", "-w", "*"], TOO_MANY),
        (["list", "-w", "a[1-20001]"], "from 1 to 20000 nodes"),
        (["list", "-w", "a" + "9" * 5000], "not a node set"),
        (["list", "-w", "a" * 100_000 + "[1-20000]"], "not a node's name"),
        (["list", "-w", "a[1]" * 20_000], "limit of 255 ranges"),
        (["why", "9" * 100_000], "limit of 255 characters"),
        (["ps", "-j", "1[1-999999999]"], "is not a job"),
        (["list", "--since", "9" * 5000 + "d"], "is no time"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_argument(capped, tmp_path, arguments, message):
    huge = "echo 'a[1-999999999]'"
    (tmp_path / "groups.conf").write_text(f"[Main]\ndefault: s\n[s]\nmap: {huge}\nall: {huge}")
    done = capped(*arguments)
    assert (done.status, message in done.errors) == (2, True), done.errors[-300:]


def test_numbers_too_large_to_mean_anything_mean_all(capped, tmp_path):
    sample.write(tmp_path / "spool")
    done = capped("list", "--json", "-n", "9" * 5000, "--since", "9" * 20 + "d")
    assert len(json.loads(done.output)) == 1


@pytest.mark.parametrize(
    ("typed", "count"),
    [("a[1-20000]", 20000), ("a[1-30000]!a[3-30000]", 2), ("a[0-9999999/1000000]", 10)],
)
def test_a_node_set_within_the_limit_is_whole(typed, count):
    assert len(calls.expand([typed])) == count


def test_a_group_whose_command_hangs(tmp_path, monkeypatch):
    os.mkfifo(hold := tmp_path / "hold")
    (tmp_path / "groups.conf").write_text(f"[Main]\ndefault: s\n[s]\nmap: cat {hold}")
    monkeypatch.setenv("CLUSTERSHELL_CFGDIR", str(tmp_path))
    monkeypatch.setattr(node_sets, "_PATIENCE", 0.5)
    release = os.open(hold, os.O_RDWR)
    with pytest.raises(UsageError, match="does a group's command hang"):
        calls.expand(["@rack"])
    os.close(release)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("policy.yaml", 1 << 36, "limit of 128 KiB"),
        ("policy.yaml", ALIASES, "limit of 100000 values"),
        ("policy.yaml", "launchers: &a [*a]", "limit of 100000 values"),
        ("policy.yaml", "launchers: " + "[" * 100_000, "nested too deeply"),
        ("policy.yaml", "rules: {r: {command: '" + "(" * 9000 + "'}}", "regular expression"),
        ("policy.yaml", "rules: {r: {command: '(a?|b?){60}(?=x)'}}", "takes too long"),
        ("clush.conf", 1 << 36, "limit of 4 MiB"),
        ("clush.conf", "[Main]\nconnect_timeout: inf", "limit of 86400 s"),
        ("clush.conf", "[Main]\nssh_options: -p\xa022", ":2: a no-break space"),
        ("topology.conf", "[routes]\nadmin: a # b", "quote or comment"),
        ("groups.conf", "no section", "groups.conf"),
        ("topology.conf", "[routes]\nadmin: a[1-999999999]", TOO_MANY),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_an_admin_wrote(capped, tmp_path, name, content, message):
    (tmp_path / name).write_text(content if isinstance(content, str) else "")
    if isinstance(content, int):
        os.truncate(tmp_path / name, content)
    done = capped("list", "-w", "@a" if name == "groups.conf" else "a")
    assert (done.status, message in done.errors) == (2, True), done.errors[-300:]


@pytest.mark.parametrize(("count", "size"), [(1001, 1), (9, 127 << 10)])
def test_too_many_drop_ins(capped, tmp_path, count, size):
    (tmp_path / "conf.d").mkdir()
    for number in range(count):
        (tmp_path / f"conf.d/{number}.yaml").write_text("#" * size)
    done = capped("list")
    assert (done.status, "1000 files and 1 MiB in all" in done.errors) == (2, True)


@pytest.mark.parametrize(
    ("more", "message"),
    [(b"{}\n", "limit of 250000 lines"), (b"[],", ""), (None, "limit of 32 MiB")],
    ids=str,
)
def test_a_swollen_record_or_index_hides_no_other(capped, tmp_path, more, message):
    _, path = sample.write(tmp_path / "spool", "1")
    os.truncate(tmp_path / "spool/index", 300 << 20)
    sample.write(tmp_path / "spool", "2")
    with open(path, "ab") as file:
        file.write(b"[" + more * 10_000_000) if more else file.truncate(1 << 36)
    done = capped("list", "--json")
    assert [job["job"] for job in json.loads(done.output)] == (["2"] if message else ["2", "1"])
    assert message in done.errors


def test_a_swollen_index_or_list_of_changes_stops_neither_sweep_nor_collect(capped_code, tmp_path):
    names = [str(sample.write(tmp_path, job)[1].relative_to(tmp_path)) for job in "12"]
    Changes(str(tmp_path)).scan(save=True)
    for name in ("index", "changes"):
        os.truncate(tmp_path / name, 120 << 20)
    (tmp_path / "headless").mkdir()
    (tmp_path / "headless/changes").touch()
    os.truncate(tmp_path / "headless/changes", 120 << 20)
    code = f"""
from jobreaper.collect.changes import Changes
from jobreaper.spool import retention
print(retention.missing_from_index(".", retention.files_in(".")), Changes("headless").number)
print(len(Changes(".").after((0, ""))))
retention.remove(".", {{{names[0]!r}}})
"""
    assert capped_code(code, megabytes=100) == "[] 0\n2\n"
    assert (tmp_path / "index").read_text().split()[1:] == names[1:]


@pytest.mark.parametrize("impostor", ["huge", "fifo", "NaN"])
def test_a_file_of_state(tmp_path, impostor):
    path = tmp_path / "state"
    os.mkfifo(path) if impostor == "fifo" else path.write_text('{"time": NaN}')
    if impostor == "huge":
        os.truncate(path, 1 << 36)
    with pytest.raises(formats.Unreadable, match=r"limit of 32 MiB|not a regular file|time is not"):
        formats.Kind(1, {"time": float}, "remove it").read(str(path), dict)


def test_a_node_that_never_stops_talking_hides_no_other(capped, tmp_path):
    sample.write(tmp_path / "spool")
    done = capped("list", "--json", "-w", "endless,sound", "--spool", tmp_path / "spool")
    assert (done.status, len(json.loads(done.output))) == (1, 1)
    assert "endless: its reply is larger than the limit of 32 MiB" in done.errors


@pytest.mark.parametrize("command", [["list"], ["ps"], ["show", "1"]], ids=" ".join)
def test_a_reply_of_another_shape(capped, tmp_path, command):
    reply = {"records": [{}], "complaints": [], "processes": 1}
    (tmp_path / "reply").write_text(f"{REPLY_PREFIX}{json.dumps(reply)}\n")
    done = capped(*command, "-w", "replies")
    assert (done.status, "replies: its reply is not understood" in done.errors) == (1, True)


@pytest.mark.parametrize(
    ("source", "message"), [("yes", "limit of 16 MiB"), ("echo [", "not understood")]
)
def test_a_request(source, message):
    agent = f"ulimit -v 250000 -t 10; {source} | {sys.executable} -c '{calls._AGENT}'"
    library = {**os.environ, "PYTHONPATH": str(REPOSITORY / "lib")}
    assert message in subprocess.check_output(["bash", "-c", agent], env=library, text=True)


def test_a_scheduler_that_never_stops_talking(capped, tmp_path):
    for name in ("squeue", "sacct", "scontrol", "sinfo"):
        (tmp_path / name).write_text("#!/bin/sh\nexec yes")
        (tmp_path / name).chmod(0o755)
    done = capped("why", "7")
    assert (done.status, "more than the limit of 64 MiB" in done.errors) == (1, True), done.errors


def test_a_node_that_never_stops_talking_to_an_end_hook_hides_no_other(capped_code, tmp_path):
    fates = dict.fromkeys(record.FATES, 1)
    (tmp_path / "reply").write_text(f"{REPLY_PREFIX}{json.dumps({'fates': fates})}\n")
    printed = capped_code("""
import json, os
from unittest import mock
from jobreaper.cluster import pacing
os.environ["CLUSTERSHELL_CFGDIR"] = "."
with mock.patch.object(pacing, "refused_logins"):  # which are noted in this machine's /run
    nodes = ("endless", "one-line", "replies")
    print(json.dumps(pacing.ask(dict.fromkeys(nodes, {"verb": "end"}), 1, 300)))
""")
    too_large = "its reply is larger than the limit of 64 KiB"
    assert json.loads(printed) == [
        {"replies": {"fates": fates}},
        dict.fromkeys(("endless", "one-line"), too_large),
    ]


READERS = {
    "Include": "from jobreaper.schedulers.slurm.conf import Conf; Conf('0').value('Prolog')",
    "include": "from jobreaper.ssh import config_files, install;"
    " config_files.settings('0', install._text)",
    "@include": "from jobreaper.ssh import pam;"
    " pam._FOLDERS = ['.']; pam.latest_safe_place('@include 0')",
}


@pytest.mark.parametrize("keyword", READERS, ids=["slurm.conf", "sshd_config", "PAM"])
@pytest.mark.parametrize(
    ("levels", "times", "size", "message"),
    [
        (7, 100, 0, "limit of 10000 files"),
        (2, 50, 1 << 20, "16 MiB in all"),
        (17, 1, 0, "limit of 16 levels"),
        (15, 1, 0, "read"),
    ],
)
def test_includes(capped_code, tmp_path, keyword, levels, times, size, message):
    for level in range(levels):
        (tmp_path / str(level)).write_text(f"{keyword} {level + 1}\n" * times)
    (tmp_path / str(levels)).write_text("#" * size)
    code = f"try: {READERS[keyword]}; print('read')\nexcept OSError as error: print(error)"
    assert message in capped_code(code)
