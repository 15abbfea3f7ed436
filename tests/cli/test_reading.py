"""`list` and `show`."""

import json
import os

import pytest

from jobreaper import files
from jobreaper.cli.main import COMMANDS
from jobreaper.spool import reading
from tests.spool import sample


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_an_example(call, command):
    status, output, _ = call(command, "--help")
    assert (status, f"example:\n  jobreaper {command}" in output) == (0, True)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("12", ["12"]),
        ("12.1", ["12"]),
        ("123", ["123.4", "123.40"]),
        ("123.4", ["123.4"]),
        ("16[3]", ["16[3].server"]),
        ("16[3].server.example.org", ["16[3].server"]),
        ("16[]", ["16[3].server"]),
    ],
)
def test_jobs_are_named_as_their_users_name_them(call, tmp_path, name, labels):
    sample.write(tmp_path, "12")
    sample.write(tmp_path, "123", task="4")
    sample.write(tmp_path, "123", task="40")
    sample.write(tmp_path, "16", task="3", scheduler="torque", label="16[3].server")
    _, output, _ = call("show", name, "--spool", tmp_path, "--json")
    assert [each["job"] for each in json.loads(output)] == labels


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["show", "7"], 1, "no record of job 7"),
        (["show", "../7"], 2, "is not a job"),
        (["list", "-n", "-1"], 2, "not a whole number"),
        (["list", "--policy", "/nowhere.yaml"], 2, "/nowhere.yaml: No such file"),
    ],
)
def test_errors(call, tmp_path, arguments, status, message):
    actual, output, errors = call(*arguments, "--spool", tmp_path)
    assert (actual, output, message in errors) == (status, "", True)


def test_list_gives_the_newest_and_reads_no_more(call, tmp_path, mocker):
    for number in range(40):
        sample.write(tmp_path, str(number))
    mocker.patch.object(files, "_BLOCK_BYTES", 64)
    reads = mocker.spy(reading, "read")
    _, output, _ = call("list", "--spool", tmp_path, "--json")
    assert [job["job"] for job in json.loads(output)] == [str(n) for n in range(39, 19, -1)]
    assert reads.call_count <= 21
    assert len(call("list", "--all", "--spool", tmp_path)[1].splitlines()) == 41


def test_a_jobs_name_stays_text(call, tmp_path):
    sample.write(tmp_path, name="a\x1b[2J\nb\udcff")
    for command in (["list"], ["show", "1"]):
        assert r"a\x1b[2J\nb\xff" in call(*command, "--spool", tmp_path)[1]


@pytest.mark.parametrize("impostor", ["fifo", "link", "huge", "noise", "empty"])
def test_a_bad_record_is_named_and_hides_no_other(call, tmp_path, impostor):
    _, bad = sample.write(tmp_path, "1")
    _, good = sample.write(tmp_path, "2")
    bad.unlink()
    if impostor == "fifo":
        os.mkfifo(bad)
    elif impostor == "link":
        bad.symlink_to(good)
    else:
        bad.write_bytes(b"\xff[[[\n")
        os.truncate(bad, {"huge": 1 << 40, "noise": 5, "empty": 0}[impostor])
    _, output, errors = call("list", "--spool", tmp_path, "--json")
    assert ([job["job"] for job in json.loads(output)], str(bad) in errors) == (["2"], True)
    assert ("may have been full" in errors) == (impostor == "empty")
