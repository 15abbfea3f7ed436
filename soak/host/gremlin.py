"""Loaded into each of the lab's jobreapers. It fakes the clock, and kills hooks and `collect`.

Files in FOLDER switch both on. A doomed process KILLs itself before a seeded one of its system
calls, or of its calls to the database, having noted whose hook it was.
"""

import os
import sys
import time

FOLDER = "/var/tmp/soak"
_MOST_CALLS = 600
_MOST_STATEMENTS = 40
_SYSTEM = ("posix", "_signal", "io", "fcntl", "select", "resource")


def _switch(name):
    try:
        with open(f"{FOLDER}/{name}") as file:
            return int(file.read())
    except (OSError, ValueError):
        return 0


def _fake_clock(real_ns=time.time_ns):
    time.time_ns = lambda: real_ns() + _switch("clock") * 10**9
    time.time = lambda: time.time_ns() / 1e9


def _identify():
    """The hook's part in its job, and the job's number. None if this is no hook."""
    name, words = os.path.basename(sys.argv[0]), sys.argv[1:]
    if name == "shepherd_cmd":
        return "start", os.getcwd().rpartition("/active_jobs/")[2].partition(".")[0]
    if name == "terminate_method":
        return "terminate", os.environ["JOB_ID"]
    if name == "-c" and len(words) > 1 and words[1].startswith("sge_"):
        return words[0], words[1].split("_")[1]
    if name == "slurm_hook":
        return "start" if words == ["prolog"] else "end", os.environ["SLURM_JOB_ID"]
    if name.startswith(("prologue", "epilogue")):
        job = next(word for word in words if "." in word).partition(".")[0]
        return "start" if name.startswith("prologue") else "end", job
    if name == "openpbs_event":
        return _identify_event()
    return None


def _identify_event():
    """The event comes on standard input, where it is put back."""
    import json

    sent = b"".join(iter(lambda: os.read(0, 65536), b""))
    reader, writer = os.pipe()
    os.write(writer, sent)
    os.dup2(reader, 0)
    for descriptor in (reader, writer):
        os.close(descriptor)
    event = json.loads(sent)
    part = {"begin": "start", "epilogue": "end"}.get(event["kind"], event["kind"])
    return part, event["label"].partition(".")[0]


def _is_within(frame, function):
    return bool(frame) and (frame.f_code.co_name == function or _is_within(frame.f_back, function))


class _Killer:
    def __init__(self, part, job):
        self._part, self._job = part, job
        self._script = os.path.basename(sys.argv[0])
        self._lineage = ()  # which fork of which fork this process is
        self._forks = self._calls_left = 0
        os.register_at_fork(before=self._count_fork, after_in_child=self._enter_fork)
        self._draw()

    def _count_fork(self):
        self._forks += 1

    def _enter_fork(self):
        self._lineage, self._forks = (*self._lineage, self._forks), 0
        if self._script == "shepherd_cmd" and _is_within(sys._getframe(), "_end"):
            self._part, self._script, self._lineage = "end", "helper", ()
        self._draw()

    def _is_spared(self):
        """The scheduler takes these deaths for its own start's failure, whatever we might do."""
        if self._script == "shepherd_cmd":  # its first fork becomes the shepherd
            return self._lineage[:1] != (2,)
        return self._script.startswith("prologue") and not self._lineage

    def _draw(self):
        sys.setprofile(None)
        if self._part == "end" and _switch(f"no-end-{self._job}"):
            _die(self._job, self._part, "its-start")
        if (seed := _switch("kill")) and not self._is_spared():
            from _random import Random
            from binascii import crc32

            # A hook that is run again gets a draw of its own.
            with open(f"{FOLDER}/killed") as notes:
                earlier = sum(line.startswith(f"{self._job} {self._part} ") for line in notes)
            whose = f"{self._part} {self._job} {self._lineage} {earlier}"
            dice = Random(seed + crc32(whose.encode()))
            if dice.random() < 0.4:
                self._calls_left = int(_MOST_CALLS ** dice.random() + 20 * dice.random())
                sys.setprofile(self._count_call)

    def _count_call(self, frame, event, function):
        path = frame.f_code.co_filename
        if event == "c_call" and function.__module__ in _SYSTEM and "/jobreaper/" in path:
            self._calls_left -= 1
            if self._calls_left <= 0:
                sys.setprofile(None)
                if _switch("kill"):
                    part = "-".join([self._part, *map(str, self._lineage)])
                    _die(self._job, part, f"{os.path.basename(path)}:{frame.f_lineno}")


def _doom_collect(event, _):
    """From when it opens the archive, as counting calls makes its imports slow."""
    if event != "sqlite3.connect" or not (seed := _switch("kill")):
        return
    calls_left = [1 + seed % _MOST_STATEMENTS]

    def count_call(frame, event, function):
        if event == "c_call" and function.__name__ in ("execute", "executemany", "commit"):
            calls_left[0] -= 1
            if not calls_left[0]:
                _die("-", "collect", function.__name__)

    sys.setprofile(count_call)


def _die(job, part, where):
    with open(f"{FOLDER}/killed", "a") as notes:
        notes.write(f"{job} {part} {where}\n")
    os.kill(os.getpid(), 9)


_fake_clock()
if _hook := _identify():
    _Killer(*_hook)
elif sys.argv[1:2] == ["collect"]:
    sys.addaudithook(_doom_collect)
