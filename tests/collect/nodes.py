"""Nodes that are only spools. The agent's code runs in this process, in place of ssh."""

import json
import shutil
import zlib
from unittest import mock

from sqlalchemy import select

from jobreaper import archive
from jobreaper.archive import finding, schema
from jobreaper.cluster import calls, reply_to
from jobreaper.collect import on_node, steps
from jobreaper.config.policy import Policy
from jobreaper.kernel import proc
from jobreaper.spool import append
from tests.spool import sample


class Cluster:
    def __init__(self, folder, names=("n1", "n2")):
        self.names = list(names)
        self.folder = folder
        self.policy = Policy(archive=str(folder / "archive.sqlite"))
        self.down = set()
        self.hosts = {}  # what a node calls itself, if not by its name
        self.alter = lambda node, reply: reply
        self.meanwhile = lambda: None  # after the nodes have answered, before anything is stored
        self.sent = 0
        self.rooms = []  # of all the nodes of each call together

    def spool(self, node):
        return self.folder / node

    def write(self, on, job_id, **fields):
        """As a hook does, but in this process."""
        with mock.patch.object(sample.RecordWriter, "flush", sample.RecordWriter.write_now):
            fields = {"node": self.hosts.get(on, on), **fields}
            return sample.write(self.spool(on), str(job_id), **fields)[1]

    def wipe(self, node):
        shutil.rmtree(self.spool(node), ignore_errors=True)

    def ask(self, requests, connect, work, settings=None, limit=0):
        answers = calls.Answers({}, {})
        self.rooms.append(sum(request["room"] for request in requests.values()))
        for node, request in requests.items():
            reply = {"error": "No route to host"}
            if node not in self.down:
                reply = json.dumps(self._reply(node, json.loads(json.dumps(request))))
                assert len(reply) <= limit
                reply = self.alter(node, json.loads(reply))
            self.sent += len(reply.get("records") or ())
            calls._add_reply(answers, node, reply)
        self.meanwhile()
        return answers

    def _reply(self, node, request):
        policy = Policy(spool=str(self.spool(node)))
        with mock.patch.object(proc, "node_name", lambda: self.hosts.get(node, node)):
            return reply_to(request, lambda request: on_node.page(policy, request))

    def collect(self, *names, from_start=False, dry_run=False):
        with mock.patch.object(calls, "ask_over_ssh", self.ask):
            options = {"from_start": from_start, "dry_run": dry_run}
            return steps.run(self.policy, names or self.names, [], **options).nodes

    def on_nodes(self):
        return sorted(path.read_bytes() for path in self.folder.glob("*/jobs/*/*.jsonl"))

    def archived(self):
        with archive.opened(self.policy) as db, db.reading() as connection:
            contents = connection.execute(select(schema.contents.c.content)).scalars().all()
            assert len(connection.execute(select(schema.jobs.c.id)).all()) == len(contents)
        return sorted(map(zlib.decompress, contents))

    def heard(self):
        with archive.opened(self.policy) as db:
            return finding.nodes(db)


def grow(path, text="late"):
    with open(path, "r+b") as file:
        file.seek(0, 2)
        append.write_events(file.fileno(), [append.stamped("fault", error=text)])
