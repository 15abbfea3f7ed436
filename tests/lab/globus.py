"""Stand-ins for Globus's job managers: real processes, with state files in its format."""

import itertools
import os
import shlex
from contextlib import contextmanager

from tests.support import REPOSITORY, until

EXAMPLE_POLICY = (REPOSITORY / "conf/gatekeeper.yaml.example").read_text()
HOST = "login"
PENDING, ACTIVE, FAILED, DONE, UNSUBMITTED, STAGE_OUT = 1, 2, 4, 8, 32, 128

_PROGRAM = """
[ -z "$LOCK" ] || exec 7<>"$LOCK"
if [ "$FORKS" ]; then read -r _ <>"$GATE" & fi
echo $$ >"$READY"
read -r _ <>"${HANGS_ON:-$GATE}"
"""
_numbers = itertools.count(1)


def state_text(listed, status=ACTIVE, lrm="sge", tag="9f3c"):
    contact = f"https://{HOST}.example.org:40001/16217/42/"
    lines = [contact, "   6", f"{status:4}", "   0", listed, '&("executable" = "/bin/true" )']
    lines += [contact, lrm, "0", " ", "0", "1700000000", "1700000001", "0", "0", "0", "0", "0"]
    lines += [" ", "0", " ".join(["0.000000000"] * 7 + ["0"] * 20), "192.0.2.1", "/O=Grid/CN=Ana"]
    return "\n".join([*lines, "   0", tag, listed.strip(), "3", ""])


class Manager:
    def __init__(self, gatekeeper, user, lrm):
        self._gatekeeper = gatekeeper
        self.user, self.lrm, self.tag = user, lrm, f"{next(_numbers):x}"
        self.folder = f"state/{user}/{self.tag}/{lrm}"
        self.lock = f"{gatekeeper.space}/state/{user}/{HOST}/{lrm}.{self.tag}.lock"

    def serve(self, listed, status=ACTIVE, flat=False):
        stem = f"state/job.{HOST}.example.org" if flat else f"{self.folder}/job"
        text = state_text(listed, status, self.lrm, self.tag)
        return self._gatekeeper.write(self.user, f"{stem}.16217.{next(_numbers)}", text)

    @property
    def pid(self):
        ready = self._gatekeeper.space.outside(f"ready-{self.tag}")
        return int(until(lambda: ready.exists() and ready.read_text()))


class Gatekeeper:
    def __init__(self, lab, space):
        self.lab, self.space = lab, space
        self.uids = {user: int(lab.run(HOST, f"id -u {user}")) for user in ("ana", "ben")}
        self._program = space.script("globus-job-manager", _PROGRAM)
        self._commands = {user: [] for user in self.uids}
        space.outside("state").mkdir()
        space.outside("state").chmod(0o1777)
        space.outside("conf").write_text(
            f"-log-levels 'FATAL|ERROR'\n-state-file-dir {space}/state"
        )
        space.outside("conf").chmod(0o644)
        os.mkfifo(space.outside("gate"))
        space.outside("gate").chmod(0o666)

    def write(self, user, name, text):
        path = self.space.outside(name)
        for each in [*(up for up in reversed(path.parents) if not up.exists()), path]:
            each.write_text(text) if each == path else each.mkdir()
            os.chown(each, self.uids[user], self.uids[user])
        return path

    def add(self, *jobs, user="ana", lrm="sge", options="", conf=None, **variables):
        manager = Manager(self, user, lrm)
        self.write(user, f"state/{user}/{HOST}/{lrm}.{manager.tag}.cred", "her proxy")
        for listed in jobs:
            manager.serve(listed)
        ready, gate = f"{self.space}/ready-{manager.tag}", f"{self.space}/gate"
        settings = {"LOCK": manager.lock, "READY": ready, "GATE": gate, **variables}
        prefix = " ".join(f"{name}={shlex.quote(value)}" for name, value in settings.items())
        arguments = f"-conf {conf or f'{self.space}/conf'} -type {lrm} {options}"
        self._commands[user].append((manager, f"{prefix} {self._program} {arguments}"))
        return manager

    def start(self):
        for user, commands in self._commands.items():
            script = "".join(f"{line} </dev/null >/dev/null 2>&1 &\n" for _, line in commands)
            self.lab.run(f"{user}@{HOST}", "sh", script)
            assert all(manager.pid for manager, _ in commands)
            commands.clear()

    def living(self):
        rows = self.lab.call(HOST, "ps -C globus-job-mana -o pid=").stdout
        return set(map(int, rows.split()))

    def listed(self, where=HOST):
        return {each["pid"]: each["manager"] for each in self.lab.processes(where, "--managers")}

    def sweep(self, options="", prefix=""):
        with self.lab.policy(HOST, EXAMPLE_POLICY):
            done = self.lab.call(HOST, f"{prefix} jobreaper sweep {options}")
        assert done.stderr == ""
        return done

    @contextmanager
    def hung_mount(self):
        server = self.lab.run(HOST, "mkdir -p /tmp/hung && hung-mount /tmp/hung")
        try:
            yield "/tmp/hung"
        finally:
            self.lab.run(HOST, f"kill {server}; umount -l /tmp/hung")

    def close(self):
        """The lab's host has no manager but those started here."""
        self.lab.call(HOST, f"kill -KILL {' '.join(map(str, self.living()))}")
        until(lambda: not self.living())
