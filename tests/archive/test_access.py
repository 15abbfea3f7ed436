"""Who can read the archive, what is said when it cannot be used, and `doctor`."""

import os
import sqlite3
import stat
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock
from urllib.parse import quote

import pytest

from jobreaper import archive, config
from jobreaper.archive import storing
from jobreaper.config import syntax
from jobreaper.config.policy import Policy
from jobreaper.doctor import archive_here, differences
from jobreaper.errors import Failure, PolicyError
from jobreaper.install.periodic import Periodic
from tests.archive.samples import copy
from tests.conftest import require
from tests.support import REPOSITORY


def failure_of(place, *, to_write=True):
    with (
        pytest.raises(Failure) as caught,
        archive.opened(Policy(archive=str(place)), to_write=to_write),
    ):
        pass
    return str(caught.value)


def findings(policy, *, is_wired=False, has_timer=False):
    with mock.patch.object(Periodic, "is_set", return_value=has_timer):
        found = archive_here.examine(policy, is_wired=is_wired)
        return [(each.check, each.is_fault, each.problem) for each in found]


@pytest.mark.parametrize("was_touched", [False, True])
def test_the_files_are_their_owners_alone_whatever_the_umask(tmp_path, was_touched):
    path = tmp_path / "a ?#%41.sqlite"
    if was_touched:
        path.touch(0o644)
    umask = os.umask(0)
    try:
        with archive.opened(Policy(archive=str(path)), to_write=True):
            modes = {each.name: stat.S_IMODE(each.stat().st_mode) for each in tmp_path.iterdir()}
    finally:
        os.umask(umask)
    assert modes == {path.name + end: 0o600 for end in ("", "-wal", "-shm")}


def test_root_refuses_a_folder_that_others_can_write_to(tmp_path):
    require(os.geteuid() == 0, "this needs root")
    tmp_path.chmod(0o1777)
    assert f"others than root can write to {tmp_path}" in failure_of(tmp_path / "a")
    assert list(tmp_path.iterdir()) == []


def test_reading_creates_nothing(policy, tmp_path):
    for _ in range(2):
        assert "there is none yet" in failure_of(policy.archive, to_write=False)
    assert list(tmp_path.iterdir()) == []


def test_a_folder_that_cannot_be_written_is_named_as_the_cause(tmp_path, monkeypatch):
    """Root can write to any folder but on a read-only disk, so SQLite's refusal is played."""

    def refuse(*arguments, **options):
        raise sqlite3.OperationalError("unable to open database file")

    policy = Policy(archive=str(tmp_path / "archive.sqlite"))
    with archive.opened(policy, to_write=True):
        pass
    monkeypatch.setattr(sqlite3, "connect", refuse)
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    with pytest.raises(Failure, match="must be able to write in its folder"):
        archive.of_job(policy, "2")


def test_a_file_of_another_kind_is_left_alone(tmp_path):
    (path := tmp_path / "notes").write_text("words\n" * 99)
    assert failure_of(path) == f"archive {path}: file is not a database"
    assert path.read_text() == "words\n" * 99
    assert failure_of(tmp_path) == f"archive {tmp_path}: not a regular file"


@pytest.mark.parametrize("package", ["sqlalchemy", "psycopg2"])
def test_a_missing_package_is_named(package, tmp_path):
    (tmp_path / "policy").write_text(f"archive: postgresql:///db?host={tmp_path}")
    code = f"""if True:
        import sys
        sys.modules[{package!r}] = None
        from jobreaper import archive, config
        assert archive.is_there(policy := config.load({str(tmp_path / "policy")!r}))
        archive.of_job(policy, "1")
    """
    path = os.pathsep.join([str(REPOSITORY / "lib"), *sys.path])
    done = subprocess.run(
        [sys.executable, "-c", code], env={"PYTHONPATH": path}, capture_output=True
    )
    assert f"Failure: the archive needs {package}: install python3-" in done.stderr.decode()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:SECRET@/db?host={}",
        "postgresql://me:SECRET?#:SECRET@/db?host={}",
        "postgres://me:a@SECRET@/db?host={}",
        "postgresql://me:1/SECRET@/db?host={}",
        "postgresql://me:SECRET%00%ff%zz@/db?host={}",
        "postgresql://me:SECRET@/db?host={}&nonsense",
        "postgresql://me:SECRET@[/db?host={}",
        "postgresql://me:SECRET/db?host={}",
        "postgresql://me@site:SECRET@/db?host={}",
        "postgresql:///db?host={}&password=a@SECRET&SECRET",
        "postgresql://me:SECRET@/db?host={}&password=a@SECRET",
    ],
)
def test_no_failure_tells_the_password(url, tmp_path):
    policy = Policy(archive=url.format(tmp_path))
    told = [failure_of(policy.archive), findings(policy), differences.comparable(policy)]
    assert told[0].startswith("archive postgres")
    assert "SECRET" not in repr(told)


@pytest.mark.parametrize(
    "text",
    [
        "archive: mysql://me:SECRET@db/a",
        "archive: host=db password=SECRET",
        'archive: "postgresql://me:SECRET\\0@db/a"',
        "{archive:postgresql://me:SECRET@db/a}",
        "spool: postgresql://me:SECRET@db/a",
        "archive_expire_after: postgresql://me:SECRET@db/a",
        "archive: postgresql://me:SECRET: x@db/a",
    ],
)
def test_no_mistake_in_the_policy_tells_it(text):
    with pytest.raises(PolicyError, match=r"^policy:1: ") as caught:
        syntax.parse(text.encode(), "policy")
    assert "secret" not in str(caught.value).lower()


def test_an_expiry_in_minutes_is_refused():
    with pytest.raises(PolicyError, match="m is minutes"):
        syntax.parse(b"archive_expire_after: 12m", "policy")


@pytest.mark.slow
def test_a_password_opens_postgresql_and_other_roles_read_nothing(
    postgresql, tmp_path, monkeypatch
):
    password = "SECRET@/%:é"
    for role in ("keeper", "visitor"):
        postgresql.run(f"CREATE ROLE {role} LOGIN PASSWORD '{password}'")
    postgresql.run("CREATE DATABASE own OWNER keeper")
    url = postgresql.url("own", f"keeper:{quote(password, safe='')}")
    with archive.opened(Policy(archive=url, archive_expire_after=1e10), to_write=True) as db:
        assert storing.store(db, [copy()]).new == 1
    assert "permission denied" in failure_of(url.replace("keeper", "visitor"), to_write=False)
    told = failure_of(postgresql.url("own", "keeper:SECRET"))
    assert "password authentication failed" in told
    assert "SECRET" not in told
    (tmp_path / "pgpass").write_text("*:*:own:keeper:" + password.replace(":", r"\:"))
    (tmp_path / "pgpass").chmod(0o600)
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "pgpass"))
    assert len(archive.of_job(Policy(archive=postgresql.url("own", "keeper")), "2")) == 1


@pytest.mark.slow
def test_a_database_that_could_not_hold_all_text_is_refused(postgresql):
    postgresql.run("CREATE DATABASE latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    assert "its encoding is LATIN1" in failure_of(postgresql.url("latin"))


def test_doctor_finds_an_archive_that_has_fallen_behind(db, policy, monkeypatch):
    storing.note_heard(db, {"node1": ""})
    db.close()  # here and below: `doctor` forks, and no SQLite connection may cross a fork
    assert findings(policy, has_timer=True) == []
    storing.note_unreached(db, {"node2": "no reply", "node3": "no reply"})
    db.close()
    assert findings(policy) == [("archive-behind", False, "`collect` failed on node[2-3]")]
    later = time.time() + 7200
    monkeypatch.setattr(time, "time", lambda: later)
    for has_timer in (False, True):
        assert findings(policy, has_timer=has_timer)[0][:2] == ("archive-behind", has_timer)
    storing.note_heard(db, {"node1": ""})
    db.close()
    assert findings(policy) == []


def test_doctor_asks_nothing_of_a_node_that_only_shares_the_policy(tmp_path):
    assert findings(Policy(archive=str(tmp_path / "none"))) == []
    policy = Policy(archive=f"postgresql:///db?host={tmp_path}")
    assert findings(policy, is_wired=True) == []
    assert [each[:2] for each in findings(policy, is_wired=True, has_timer=True)] == [
        ("archive", True)
    ]


def test_doctor_finds_what_users_can_read(tmp_path, monkeypatch):
    policy = Policy(archive=str(tmp_path / "a"))
    with archive.opened(policy, to_write=True):
        Path(policy.archive).chmod(0o644)
    assert [each[:2] for each in findings(policy)] == [("archive-open", True)]
    url = f"postgresql://me:SECRET@/db?host={tmp_path}"
    (path := tmp_path / "policy.yaml").write_text(f"archive: {url}")
    monkeypatch.setattr(config, "MAIN_FILE", str(path))
    path.chmod(0o644)
    problem = f"all users can read the archive's password in {path}"
    assert findings(Policy(archive=url), is_wired=True) == [("archive-open", True, problem)]
    path.chmod(0o600)
    assert findings(Policy(archive=url), is_wired=True) == []
