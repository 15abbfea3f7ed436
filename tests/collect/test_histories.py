"""Whatever happens, nothing is lost that a node still has, and nothing is doubled."""

import errno
import os
import random
import shutil
from contextlib import suppress
from unittest import mock

import pytest

from jobreaper import files
from jobreaper.archive import storing
from jobreaper.collect import asking
from jobreaper.spool import append
from tests.collect.nodes import Cluster, grow


class Killed(BaseException):
    pass


class History:
    """Each step is a method, and is given a node."""

    def __init__(self, folder, seed):
        self.cluster = Cluster(folder)
        self.dice = random.Random(seed)
        self.serial = 0
        self.collected = set()  # first lines

    def records(self, node):
        return sorted(self.cluster.spool(node).glob("jobs/*/*.jsonl"))

    def some(self, node):
        records = self.records(node)
        return self.dice.sample(records, min(len(records), self.dice.randint(1, 3)))

    def start_jobs(self, node):
        for _ in range(self.dice.randint(1, 6)):
            self.serial += 1
            job = self.dice.randrange(12)
            self.cluster.write(node, job, closed=self.dice.random() < 0.7, name=f"{self.serial}")

    def add_lines(self, node):
        for path in self.some(node):
            grow(path)
            os.utime(path, (0, self.dice.uniform(0, 4e9)))

    def expire(self, node):
        for path in self.some(node):
            path.unlink()

    def spoil_index(self, node):
        files.remove(append.index_path(self.cluster.spool(node)))

    def wipe(self, node):
        self.cluster.wipe(node)

    def damage_changes(self, node):
        with suppress(FileNotFoundError):
            path = self.cluster.spool(node) / "changes"
            os.truncate(path, self.dice.randint(0, path.stat().st_size))

    def back_up_changes(self, node):
        with suppress(FileNotFoundError):
            shutil.copy(self.cluster.spool(node) / "changes", self.cluster.spool(node) / "backup")

    def restore_changes(self, node):
        with suppress(FileNotFoundError):
            shutil.copy(self.cluster.spool(node) / "backup", self.cluster.spool(node) / "changes")

    def collect_with_it_cut_off(self, node):
        def cut():
            if self.dice.random() < 0.5:
                self.cluster.down.add(node)

        cut()
        with mock.patch.object(self.cluster, "meanwhile", cut):
            self.cluster.collect()
        self.cluster.down.clear()

    def collect_and_be_killed(self, node):
        """Within a transaction, between a page's records and its cursor."""
        real, steps = storing._note, iter(range(self.dice.randrange(8)))

        def note(*arguments):
            if next(steps, None) is None:
                raise Killed
            real(*arguments)

        with mock.patch.object(storing, "_note", note), suppress(Killed):
            self.cluster.collect()

    def collect_twice_at_once(self, node):
        def overtake():
            self.cluster.meanwhile = lambda: None
            self.start_jobs(node)
            self.add_lines(node)
            self.cluster.collect()

        self.cluster.meanwhile = overtake
        self.cluster.collect()

    def collect_while_jobs_run(self, node):
        steps = [self.start_jobs, self.add_lines, self.expire, self.wipe]
        steps = iter(self.dice.choices(steps, k=2))
        with mock.patch.object(self.cluster, "meanwhile", lambda: next(steps, id)(node)):
            self.cluster.collect()

    def collect_with_full_disks(self, node):
        with mock.patch.object(files, "replace", side_effect=OSError(errno.ENOSPC, "full")):
            self.collect_and_compare(node)

    def collect_and_compare(self, node):
        outcomes = self.cluster.collect().values()
        assert [(each.problem, each.left, each.refused) for each in outcomes] == [(None, 0, 0)] * 2
        archived = self.cluster.archived()
        assert set(self.cluster.on_nodes()) <= set(archived)
        first_lines = [content.partition(b"\n")[0] for content in archived]
        assert len(first_lines) == len(set(first_lines))
        assert self.collected <= set(first_lines)
        self.collected = set(first_lines)


STEPS = [
    step
    for name, step in vars(History).items()
    if callable(step) and name not in ("__init__", "records", "some")
] + [History.start_jobs, History.add_lines] * 2


@pytest.mark.parametrize("seed", range(12))
def test_the_archive_has_each_record_of_the_nodes_once_and_whole(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(asking, "_MOST_ROOM", 1500)  # two or three records
    history = History(tmp_path, seed)
    for _ in range(40):
        history.dice.choice(STEPS)(history, history.dice.choice(history.cluster.names))
    history.collect_and_compare("n1")
    sent = history.cluster.sent
    history.cluster.collect()
    assert history.cluster.sent == sent
