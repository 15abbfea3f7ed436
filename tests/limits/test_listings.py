"""Long listings stream. Records with long names stand in for many: all at once would not fit.

For the figures in docs/figures.md: LISTED_RECORDS=100000 pytest -s tests/limits/test_listings.py
"""

import json
import os

import pytest

from jobreaper import archive
from jobreaper.archive import storing
from jobreaper.cluster import calls, records
from jobreaper.config.policy import Policy
from tests.spool import sample
from tests.spool.test_rows import DAEMON

pytestmark = pytest.mark.slow

COUNT = int(os.environ.get("LISTED_RECORDS", 10_000))
NAME = "job" if "LISTED_RECORDS" in os.environ else "x" * 8500
MOST_MEGABYTES = 100


@pytest.fixture(scope="module")
def spool(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spool")
    _, path = sample.write(folder, "@", name=NAME, node="n1")
    events = [*map(json.loads, path.read_text().splitlines()), DAEMON]
    began = events[1]["time"] - COUNT
    model = "".join(f"{json.dumps({**each, 'time': 'TIME'})}\n" for each in events)
    path.unlink()
    with open(folder / "index", "w") as index:
        for number in range(COUNT):
            (folder / f"jobs/{number}").mkdir()
            text = model.replace('"@"', f'"{number}"').replace('"TIME"', str(began + number))
            (folder / f"jobs/{number}/{path.name}").write_text(text)
            print(os.getuid(), f"jobs/{number}/{path.name}", file=index)
    return folder


def check(capped, *options):
    done = capped("list", "--all", *options, megabytes=400, seconds=COUNT // 200)
    print(*options, f"{done.megabytes:.0f} MB")
    assert (done.status, done.errors, done.megabytes < MOST_MEGABYTES) == (0, "", True)
    if "--count" in options:
        assert done.output.split()[2:] == [str(COUNT), "ana"]
        return
    rows = json.loads(done.output) if "--json" in options else done.output.splitlines()[1:]
    jobs = [row["job"] if "--json" in options else row.split()[0] for row in rows[:COUNT]]
    assert jobs == [str(number) for number in reversed(range(COUNT))]


@pytest.mark.parametrize(
    "options", ["", "--json", "--json -w n1", "--leftovers --count user -w n1"]
)
def test_from_a_spool(capped, spool, options):
    check(capped, *options.split(), "--spool", spool)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root reads the archive")
def test_from_the_archive(capped, spool, tmp_path):
    with archive.opened(Policy(archive=str(tmp_path / "archive")), to_write=True) as db:
        storing.load(db, str(spool))
    check(capped)
    check(capped, "--json")


@pytest.mark.parametrize(("count", "expected"), [(None, 12), (7, 7)])
def test_pages_of_several_spools_lose_and_repeat_nothing(tmp_path, mocker, count, expected):
    spools = [str(tmp_path / name) for name in "ab"]
    for number in range(12):
        sample.write(tmp_path / "aab"[number % 3], str(number))
    sent = []

    def ask(requests, here, connect):
        sent.extend((reply := here({**requests["n"], "room": 1000}))["records"])
        assert len(reply["records"]) < 4
        return {"n": reply}, {}

    mocker.patch.object(calls, "ask", ask)
    asker = records.Asker(Policy(), pytest.fail, iter)
    found = [job["job"] for job in asker.summaries(["n"], {"spool": spools, "count": count})]
    assert (len(sent), len(set(found))) == (expected, expected)
