"""The policy's `spare` as it is written, and what `doctor` says of it."""

import grp
import os
import pwd

import pytest

from jobreaper import config
from jobreaper.config import cache, syntax
from jobreaper.config.policy import Policy, Spare
from jobreaper.doctor import spare_entries
from jobreaper.errors import PolicyError
from jobreaper.kernel import accounts

ME = pwd.getpwuid(os.getuid())
MY_GROUP = grp.getgrgid(ME.pw_gid).gr_name


def test_entries_merge_by_name_and_survive_the_cache(tmp_path):
    (tmp_path / "conf.d").mkdir(0o755)
    main, later = tmp_path / "jobreaper.yaml", tmp_path / "conf.d/later.yaml"
    main.write_text(
        "spare:\n  a: {user: ana, max_age: 1h}\n"
        "  b: {Group: domain users, program: [x, y], MAX_AGE: 2 days}\n"
    )
    later.write_text("spare:\n  a:\n")
    for path in (main, later):
        path.chmod(0o644)
    wanted = Spare("b", 172800, group=("domain users",), program=("x", "y"))
    assert config.load(str(main)).spare == (wanted,)
    settings = syntax.parse(main.read_bytes(), "policy")
    assert cache._revived(cache._plain(settings))["spare"]["b"].program == ("x", "y")


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("a: {user: ana}", "needs a max_age"),
        ("a: {user: ana, max_age: 0s}", "needs a max_age above 0"),
        ("a: {user: ana, max_age: 12}", "needs a unit"),
        ("a: {user: ana, max_age: 1M}", "minutes or months"),
        ("a: {max_age: 1h}", "needs one of user, group"),
        ("a: {users: ana, max_age: 1h}", "unknown key 'users'"),
        ("a: {user: 'ana, ben', max_age: 1h}", r"write several as \[a, b\]"),
        ("a: {user: ana ben, max_age: 1h}", r"write several as \[a, b\]"),
        ("a: {user: [], max_age: 1h}", "the list is empty"),
        ("a: {user: , max_age: 1h}", "expected one value"),
        ("a: {queue: all.q@node1, max_age: 1h}", "without host"),
        ("a: {program: /opt/lmgrd, max_age: 1h}", "without its folder"),
        ("a: {program: lm*, max_age: 1h}", "`command` takes a pattern"),
        ("a: {program: \u201clmgrd\u201d, max_age: 1h}", "curly quote"),
        ("a: {user: ana\u200b, max_age: 1h}", "invisible character"),
        ("a: {command: '(', max_age: 1h}", "not a regular expression"),
        ("a: {command: '.*', max_age: 1h}", "would match every process"),
        ("a b: {user: ana, max_age: 1h}", "not an entry's name"),
        ("user: ana", "belongs under an entry's name"),
        ("- {user: ana, max_age: 1h}", "expected lines of `key: value`"),
    ],
)
def test_a_wrong_entry_is_an_error_with_its_file_and_line(entry, complaint):
    with pytest.raises(PolicyError, match=f"^site.yaml:3: .*{complaint}"):
        syntax.parse(f"mode: enforce\nspare:\n  {entry}\n".encode(), "site.yaml")


def test_a_users_primary_group_counts_by_name_and_by_number():
    hers = {MY_GROUP, str(ME.pw_gid)}
    found = accounts.memberships([ME.pw_uid], {*hers, "no-such-group", "4000000000"})
    assert found == {ME.pw_uid: hers}


def test_doctor_names_a_user_or_group_that_does_not_exist():
    entry = Spare("a", 60, user=(ME.pw_name, "4711", "no-user"), group=(MY_GROUP, "no-group"))
    assert [each.problem for each in spare_entries.of_names(Policy(spare=(entry,)))] == [
        "the spare entry a names an unknown user, no-user",
        "the spare entry a names an unknown group, no-group",
    ]
