"""A made-up year in the archive, beside a small archive: `[--jobs N] [sqlite|postgresql]...`.

A thousand records are stored as `collect` stores them, and SQL multiplies their rows. The copies
differ in id, time, node and user; their files, which only `show`, `why` and `list` read, do not.
It needs root, and about 3 GB of disk for a million jobs while it builds.
"""

import argparse
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import sqlalchemy
from sqlalchemy import Text, cast, literal_column, select, true

from jobreaper import archive
from jobreaper.archive import schema, storing
from jobreaper.config.policy import Policy
from tests.archive import samples
from tests.archive.databases import running_postgresql

DAY = 86400
YEAR = 365 * DAY
NODES = 1000
USERS = 500
REAL_RECORDS = 1000
FEW = 100
LIMIT = 1.5
ROUNDS = 9
JOBREAPER = Path(sys.executable).with_name("jobreaper")
COMPARE = [sys.executable, Path(__file__).with_name("host") / "compare.py"]


def made_up_job(number, begun, chance):
    """One in ten is ended, and leaves a daemon. The rest exit by themselves."""
    user = number % USERS
    job = {"node": f"node{number % NODES}", "owner": f"user{user}", "uid": 5000 + user}
    events = samples.events(number, begun=begun, queue=f"queue{chance.randrange(5)}", **job)
    if chance.random() < 0.1:
        for each in (event for event in events if event["event"] == "leftover"):
            each["name"] = f"program{chance.randrange(40)}"
        return samples.copy_of(events)
    status = chance.choice([0, 0, 0, 0, 1])
    return samples.copy_of([*events[:3], {**events[-1], "how": "exited", "exit_status": status}])


def multiply(db, copies, step):
    """Copy n of the stored rows lies n steps earlier. They go in oldest first, as jobs come."""
    numbers = sqlalchemy.table("copy_numbers", sqlalchemy.column("n", sqlalchemy.BigInteger))
    with db.writing() as connection:
        run = connection.exec_driver_sql
        is_sqlite = connection.dialect.name == "sqlite"
        run("PRAGMA cache_size = -1000000" if is_sqlite else "SET maintenance_work_mem = '1GB'")
        run("CREATE TEMPORARY TABLE copy_numbers (n BIGINT PRIMARY KEY)")
        connection.execute(numbers.insert(), [{"n": n} for n in range(copies)])
        for stored in schema.OF_RECORDS:
            run(f"CREATE TEMPORARY TABLE real_rows AS SELECT * FROM {stored.name} ORDER BY record")
            real = sqlalchemy.table("real_rows", *map(sqlalchemy.column, stored.c.keys()))
            connection.execute(stored.delete())
            for index in stored.indexes:
                index.drop(connection)
            columns = _changed(real.c, numbers.c.n, step)
            query = select(*columns).join_from(numbers, real, true())
            # A chunk at a time, so that the sort is small.
            for first in reversed(range(0, copies, 20)):
                chunk = query.where(numbers.c.n.between(first, first + 19))
                chunk = chunk.order_by(numbers.c.n.desc(), real.c.record)
                connection.execute(stored.insert().from_select(stored.c.keys(), chunk))
            for index in stored.indexes:
                index.create(connection)
            run("DROP TABLE real_rows")
        run("DROP TABLE copy_numbers")


def _changed(real, n, step):
    def named(prefix, number):
        return literal_column(f"'{prefix}'", Text) + cast(number, Text)

    number = real.record + (10**6 - n) * REAL_RECORDS
    user = (real.record + n * 7) % USERS
    changes = {
        "record": number,
        **dict.fromkeys(("id", "label"), cast(real.record + n * REAL_RECORDS, Text)),
        **dict.fromkeys(("node", "host"), named("node", (real.record + n * 13) % NODES)),
        "user": named("user", user),
        "uid": user + 5000,
    }
    for column in real:
        if column.name in ("time", "last_event", "started", "ended"):
            yield column - n * literal_column(repr(step))
        elif column.name == "key":
            yield cast(column, Text) + cast(n, Text)
        else:
            yield changes.get(column.name, column)


@contextmanager
def without_log(place):
    """With its write-ahead log, SQLite would write the whole year twice."""

    def set_mode(mode):
        if place.startswith("/"):
            with closing(sqlite3.connect(place)) as connection:
                assert connection.execute(f"PRAGMA journal_mode = {mode}").fetchone() == (mode,)

    set_mode("delete")
    yield
    set_mode("wal")


def build(place, folder, name, real, copies=1, step=0.0):
    """Gives the path of a policy that names it."""
    began = time.monotonic()
    with archive.opened(Policy(archive=place), to_write=True) as db:
        assert storing.store(db, real).new == len(real)
        storing.note_heard(db, {f"node{number}": "" for number in range(NODES)})
    with without_log(place), archive.opened(Policy(archive=place), to_write=True) as db:
        if copies > 1:
            multiply(db, copies, step)
        with db.writing() as connection:
            count = connection.exec_driver_sql("SELECT count(*) FROM stored_jobs").scalar()
            if connection.dialect.name == "sqlite":
                size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            else:
                size = "SELECT pg_database_size(current_database())"
            gigabytes = connection.exec_driver_sql(size).scalar() / 1e9
    made = f"{count:,} jobs, {gigabytes:.2f} GB, made in {time.monotonic() - began:.0f} s"
    print(f"{folder.name}, {name}: {made}\n", end="")
    (policy := folder / f"{name}.yaml").write_text(f"archive: {place}\nspool: {folder}/spool\n")
    return str(policy)


@contextmanager
def places(kind, folder):
    """Gives a function that names a new archive, and one to call once that is filled."""
    if kind == "sqlite":
        yield (lambda name: f"{folder}/{name}.sqlite"), (lambda name: None)
        return
    with running_postgresql(Path("/srv")) as server:

        def create(name):
            server.run(f"CREATE DATABASE {name}")
            return server.url(name)

        # As the server would have done by itself during a real year.
        yield create, partial(server.run, "VACUUM ANALYZE")


def answer(policy, *command):
    return json.loads(subprocess.check_output([JOBREAPER, *command, "--json", "--policy", policy]))


def compare(work, command, large, small, rounds=ROUNDS):
    """Whether the limit was missed."""
    sys.stdout.flush()
    return subprocess.call([*COMPARE, work, str(rounds), str(LIMIT), large, small, *command]) != 0


def build_all(folder, create, settle, jobs, now):
    """Gives the policies of a few jobs, of the last week, and of the year."""
    copies, chance = max(1, jobs // REAL_RECORDS), random.Random(1)
    step = YEAR / copies
    real = [
        made_up_job(number, now - 60 - step * (1 - number / REAL_RECORDS), chance)
        for number in range(1, REAL_RECORDS + 1)
    ]
    sizes = {
        "few": (real[-FEW:],),
        "week": (real, int(7 * DAY / step) + 1, step),
        "year": (real, copies, step),
    }
    policies = []
    for name, size in sizes.items():
        policies.append(build(create(name), folder, name, *size))
        settle(name)
    return policies


def bench(kind, policies, jobs, now):
    few, week, year = policies
    job = str(REAL_RECORDS - 1)
    for command in (["show", job], ["why", job], ["list"]):
        assert answer(year, *command) == answer(few, *command) != []
        yield compare(f"{kind}: {command[0]}, among {jobs:,} and {FEW}", command, year, few)
    since = time.strftime("%F %T", time.localtime(now - 7 * DAY))
    for by in ("user", "program", "node", "day"):
        command = ["report", "--since", since, "--by", by]
        told = [answer(each, *command) for each in (year, week)]
        assert told[0]["rows"] == told[1]["rows"] != []
        yield compare(f"{kind}: a week's report by {by}, from the year", command, year, week, 5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=5_000_000)
    parser.add_argument("kinds", nargs="*", metavar="sqlite|postgresql")
    options, now, missed = parser.parse_args(), time.time(), []
    with ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory("", "jobreaper-", "/srv")))
        # They are built side by side, and then timed one at a time.
        with ThreadPoolExecutor() as pool:
            built = {}
            for kind in options.kinds or ("sqlite", "postgresql"):
                (folder := top / kind).mkdir()
                create, settle = stack.enter_context(places(kind, folder))
                built[kind] = pool.submit(build_all, folder, create, settle, options.jobs, now)
        os.sync()
        print(f"{'':58}{'ratio':>6} {'limit':8}{'ours':>10} {'yardstick':>10} {'peak':>7}")
        for kind, policies in built.items():
            missed += bench(kind, policies.result(), options.jobs, now)
    return int(any(missed))


if __name__ == "__main__":
    sys.exit(main())
