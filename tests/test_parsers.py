"""Whatever a parser is given, it answers or refuses in the way that its callers expect."""

import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

from jobreaper import files
from jobreaper.config import syntax
from jobreaper.errors import Failure, PolicyError
from jobreaper.globus import state
from jobreaper.schedulers.slurm import settings as slurm_settings
from jobreaper.schedulers.slurm.conf import Conf, expand_hostlist
from tests import parsers, reply_parsers

PARSERS = {**parsers.PARSERS, **reply_parsers.PARSERS}
ODD = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"#'*,-.:=[\\]{}\xff"),
    *(each.encode() for each in ("", "²", "\ufeff", "\u0130", "\x85", "-1", "1e999", "null")),
    *(b"9" * length for length in (12, 400, 5000)),
]


@some.composite
def damaged(draw, seeds):
    pieces = re.findall(rb"(?s)\d+|[A-Za-z_]+|.", draw(some.sampled_from(seeds)))
    for _ in range(draw(some.integers(1, 3))):
        place = draw(some.integers(0, len(pieces) - 1))
        pieces[place] = draw(some.sampled_from(ODD) | some.binary(max_size=4))
    return b"".join(pieces)


@pytest.mark.parametrize("name", PARSERS)
def test_damaged_input(name, tmp_path):
    parse, seeds = PARSERS[name]
    assert all(parse(seed, tmp_path) for seed in seeds)

    @settings(max_examples=60)
    @given(damaged(seeds))
    def check(content):
        parse(content, tmp_path)

    check()


@pytest.mark.parametrize("name", sorted(PARSERS.keys() - {"sge_trace", "job_record"}))
@pytest.mark.parametrize("number", ["²".encode(), b"9" * 400, b"9" * 5000], ids=len)
def test_each_number_replaced_by_one_that_python_cannot_use(name, number, tmp_path):
    parse, seeds = PARSERS[name]
    for seed in seeds:
        for found in re.finditer(rb"\d+", seed):
            parse(seed[: found.start()] + number + seed[found.end() :], tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\nlog: "\\UFFFFFFFF"', "file:2: a number or escape is too large"),
        ('reboot: {command: "a\\0"}', "no character"),
        ('launchers: ["\\ud800"]', "no character"),
        ("\nreboot: {command: shutdown\xa0-r now}", r"file:2: .*\(no-break space\)"),
        ("rules: {r: {command: a\u202fb, max_count: 1}}", "narrow no-break space"),
        ("launchers: [mpi\u00adrun]", "soft hyphen"),
        ("reboot: {health_check: nhc \u2013t 5}", "a curly quote or a long dash"),
        ("reboot: {cleanup: sh -c \u201ca b\u201d}", "a curly quote or a long dash"),
        ("queues: {\u201ca\u201d: {mode: observe}}", "curly quote"),
        ("# a\xa0b\nmode:\xa0observe\n\n# c\nlog: syslog\n", "file:2: a no-break space"),
    ],
)
def test_a_policy_with_odd_characters_is_refused_by_their_name(text, message):
    with pytest.raises(PolicyError, match=message):
        syntax.parse(text.encode(), "file")


def test_a_quoted_message_may_have_any_punctuation():
    command = "wall '\u201cbye\u201d \u2013now \U0001f468\u200d\U0001f4bb'"
    assert (
        syntax.parse(f"reboot:\n command: {command}".encode(), "")["reboot"]["command"] == command
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A=\0", "a NUL"),
        ("A=b \\\n", "ends in a backslash"),
        ('Prolog="/a"b', "not KEY=VALUE"),
        ("Prolog\n", "not KEY=VALUE"),
    ],
)
def test_a_slurm_conf_that_would_swallow_our_line_is_not_edited(tmp_path, text, message):
    (tmp_path / "slurm.conf").write_text(text)
    with pytest.raises(Failure, match=message):
        slurm_settings.check_editable(Conf(str(tmp_path / "slurm.conf")))


@pytest.mark.parametrize("text", ["a[1-99999999999]", "a[1-999][1-999][1-999]", "a[2-1]"])
def test_a_hostlist_that_no_cluster_has_is_refused(text):
    with pytest.raises(ValueError, match="limit of 131072 nodes"):
        expand_hostlist(text)


@pytest.mark.parametrize(
    ("text", "size", "message"),
    [("Prolog=/a\n", 1 << 30, "limit of 16 MiB"), ("Include a\0b", 11, "not a file's name")],
)
def test_a_slurm_conf_that_cannot_be_read_whole_is_refused(tmp_path, text, size, message):
    (tmp_path / "slurm.conf").write_text(text)
    os.truncate(tmp_path / "slurm.conf", size)
    with pytest.raises(OSError, match=message):
        Conf(str(tmp_path / "slurm.conf")).value("Prolog")


def test_a_state_file_that_is_swapped_after_its_check_is_not_read(tmp_path, mocker):
    for name, mode in (("job.1", 0o644), ("secret", 0o400)):
        (tmp_path / name).write_bytes(PARSERS["globus_state"][1][0])
        (tmp_path / name).chmod(mode)

    def swap_and_read(path, *arguments, read=files.read_plain, **options):
        os.replace(tmp_path / "secret", path)
        return read(path, *arguments, **options)

    mocker.patch.object(files, "read_plain", swap_and_read)
    with pytest.raises(OSError, match="replaced meanwhile"):
        state._lines(str(tmp_path / "job.1"), os.getuid())
