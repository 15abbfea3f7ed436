"""Made-up records. `python -m tests.totals.made_up DIR` writes the spool of docs/report.png."""

import itertools
import json
import random
import sys
import time
from pathlib import Path

from jobreaper.model import Job
from jobreaper.spool import append, causes, record

GB = 1 << 30
HOUR, DAY = 3600, 86400
HOSTILE = (
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "</title></svg></style><!--",
    "=cmd|' /C calc'!A0",
    "@SUM(1)",
    "+1",
    " -1",
    'a;=1,"=2',
    "\t=1\r\n=2",
    "\x1b]0;owned\x07",
    "\u202egpj.exe",
    "nul\0 \udcff \ufffd0041",
    "W" * 200,
    "\u6a21\u62df \u05e9\u05dc\u05d5\u05dd",
    "'; DROP TABLE stored_jobs; --",
)
_pids = itertools.count(100)


def process(name, fate="ended", *, gb=0.25, detached=True, **more):
    fields = {"pid": next(_pids), "start": 1, "ppid": 1, "uid": 1, "name": name, "command": name}
    fields.update(state="S", cpu_seconds=9.0, rss_bytes=int(gb * GB), evidence=["tag"])
    fields.update(detached=detached, fate=fate, reason="", signal="", seconds=0.0)
    return "leftover", {**fields, **({"spare": "entry"} if fate == "spared" else {}), **more}


def use(name, fate, cpu_hours, gb_hours, devices=()):
    amounts = {"cpu_seconds": cpu_hours * HOUR, "byte_seconds": gb_hours * GB * HOUR}
    return "use", {"programs": [{"name": name, "fate": fate, **amounts, "devices": devices}]}


def mount(fate):
    return "mounts", {"mounts": [{"path": "/mnt", "type": "fuse", "tie": "server", "fate": fate}]}


def file(event="temporary", *, gb=0.5, removed=False):
    found = {"kind": "file", "name": "x", "size": int(gb * GB), "tie": "open", "removed": removed}
    return event, {"objects": [found]}


class Spool:
    def __init__(self, folder):
        self.folder = Path(folder)
        self._ids = itertools.count(48001)
        self.folder.joinpath("jobs").mkdir(parents=True)

    def __str__(self):
        return str(self.folder)

    def add(self, ended, *events, cause="exit", sender=None, first_node=True, **fields):
        """A cause of None leaves it running. Gives the job's id."""
        number = fields.setdefault("id", str(next(self._ids)))
        usual = {"scheduler": "slurm", "task": "", "attempt": "a", "label": number, "uid": 2001}
        usual.update(owner="ana", name="sim", queue="short", node="node1", boot_id="boot")
        account, group = fields.pop("account", ""), fields.pop("group", None)
        job = {**usual, **fields}
        tracking = {"cgroup": "", "group": 0, "tag": "", "ancestry": True}
        start = {"mode": "enforce", "nodes": [job["node"]], "tracking": tracking, "tree": []}
        start.update(supervisors=[], forwarding=[], first_node=first_node, account=account)
        begun = [("record", {"format": 1, "job": job}), ("start", start)]
        later = [*events, *([("owner", {"group": group})] if group else ()), *_end(cause, sender)]
        lines = [
            json.dumps({"event": kind, "time": moment, "uptime": uptime, **told})
            for moment, uptime, some in ((ended - 60, 1.0, begun), (ended, 61.0, later))
            for kind, told in some
        ]
        assert all(record.is_event(json.loads(line)) for line in lines)
        name = append.record_name(
            Job(**job, start=0)._replace(attempt=job["attempt"] + job["node"])
        )
        self.folder.joinpath(name).parent.mkdir(exist_ok=True)
        self.folder.joinpath(name).write_text("\n".join(lines) + "\n")
        with open(append.index_path(str(self)), "a") as index:
            print(job["uid"], name, file=index)
        return number


def _end(cause, sender):
    if sender:
        target = {"pid": 9, "name": "sh", "role": "job"}
        told = {"sender": {"pid": 7, "name": sender, "uid": 0}, "from_job": False, "target": target}
        yield "witnessed", {"signal": "KILL", **told}
        yield "end", {"how": "exited", "exit_status": 137, "signal": "KILL"}
    elif cause:
        if cause != "exit":
            yield "order", {"cause": cause, "text": "", "advice": ""}
        yield "end", {"how": "exited", "exit_status": 0}


def at_random(spool, seed, jobs, since, until):
    """Every kind of record, with hostile names. Amounts are such that their sums are exact."""
    chance = random.Random(seed)
    pick = chance.choice

    def left():
        for _ in range(pick((0, 0, 1, 3))):
            name, fate = pick(("tail", "ray", *HOSTILE)), pick(record.FATES)
            more = pick(({}, {"cpu_rate": 0.5, "devices": []}, {"devices": ["/dev/a", "/dev/b"]}))
            yield process(name, fate, detached=chance.random() < 0.8, **more)
            if chance.random() < 0.5:
                yield use(name, fate, chance.randrange(1 << 20) / 64, pick((0, 1.5)), ["/dev/c"])
        others = (mount("unmounted"), mount("busy"), file(removed=pick((True, False))))
        others += (("unchecked", {"reason": ""}), process("tail", "observed", owners_word=True))
        others += (file("shared", removed=True),)
        yield from (each for each in others if chance.random() < 0.1)

    for _ in range(jobs):
        ended, uid = chance.uniform(since, until), chance.randrange(len(HOSTILE))
        job = {
            "uid": 2000 + uid,
            "owner": HOSTILE[uid],
            "scheduler": pick(["slurm"] * 9 + ["rule"]),
        }
        first = {key: pick(("", "a", *HOSTILE)) for key in ("name", "queue", "account", "group")}
        first.update(cause=pick((None, *causes.ALL)), sender=pick((None,) * 40 + HOSTILE))
        number = spool.add(ended, *left(), node=pick(("n1", "n2", "n3")), **job, **first)
        if chance.random() < 0.1:
            spool.add(ended + HOUR, *left(), id=number, attempt="b", node="n1", **job)
        for node in ("n4", "n5")[: pick((0, 0, 1, 2))]:
            spool.add(ended + 1, *left(), id=number, node=node, first_node=False, queue="", **job)


def plausible(spool, jobs, nodes, days, until):
    """A cluster that enforces in all queues but one, with a node that kills jobs."""
    chance = random.Random(1)
    users = [f"{field}{n:02}" for n in range(1, 8) for field in ("bio", "chem", "phys", "ml")]
    programs = ["python3", "orted", "ssh-agent", "raylet", "Xvfb", "java", "jupyter-lab", "tail"]
    ends = {"exit": 900, "deleted": 45, "time-limit": 35, "oom": 12, "signal": 3, "unknown": 1}

    def skewed(choices):
        return chance.choices(choices, [1 / n**1.2 for n in range(1, len(choices) + 1)])[0]

    for _ in range(jobs):
        ended = until - chance.uniform(0, days * DAY)
        if time.localtime(ended).tm_wday > 4 and chance.random() < 0.5:
            ended = until - chance.uniform(0, days * DAY)
        user, queue = skewed(users), skewed(("short", "long", "gpu"))
        node = f"node{chance.randint(1, nodes):03}"
        events = []
        if chance.random() < 0.04:
            name, fate = skewed(programs), "observed" if queue == "gpu" else "ended"
            fate = chance.choices((fate, "spared", "stuck"), (94, 5, 1))[0]
            devices = [f"/dev/nvidia{chance.randrange(4)}"] * (queue == "gpu" and name == "python3")
            more = {"cpu_rate": chance.random() / 3} if fate == "ended" else {}
            events += [
                process(name, fate, devices=devices, **more) for _ in range(skewed((1, 2, 6)))
            ]
            hours = chance.expovariate(1 / 9)
            events += [use(name, fate, hours * chance.random(), hours * 2)] * (fate != "ended")
            events += [each for each in (mount("unmounted"), file()) if chance.random() < 0.06]
        job = {"owner": user, "uid": 2000 + users.index(user), "account": user[:-2], "node": node}
        job.update(queue=queue, name=skewed(("train", "md-run", "align", "sweep-lr", "relax")))
        job.update(cause=chance.choices(list(ends), list(ends.values()))[0])
        is_hit = node == "node017" and chance.random() < 0.2
        spool.add(ended, *events, sender="cleanup.sh" if is_hit else None, **job)


if __name__ == "__main__":
    plausible(Spool(sys.argv[1]), jobs=20000, nodes=64, days=28, until=time.time())
