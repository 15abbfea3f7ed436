"""The guest as tests use it."""

import io
import itertools
import json
import os
import shlex
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.guest.machine import CACHE, PATIENCE, Machine
from tests.patching import sed
from tests.support import REPOSITORY

CONF = "/etc/slurm/slurm.conf"
POLICY = "/etc/jobreaper/jobreaper.yaml"
LIBRARY = "usr/lib/python3/dist-packages"
# A stray that ended by itself would pass for one that was reaped.
_SLOW_PROGRAMS = " && ".join(
    (
        sed("s/^LIFETIME = .*/LIFETIME = 7200/", "/usr/local/bin/listener"),
        sed("s/^LIFETIME = .*/LIFETIME = 7200/", "/usr/local/bin/strays"),
        sed("s/time.monotonic() + 20$/time.monotonic() + 600/", "/usr/local/bin/strays"),
    )
)
_numbers = itertools.count(1)


def _product_archive(work):
    """The .deb, the lab's programs, and bytecode, which would take the guest minutes to write."""
    build = [sys.executable, REPOSITORY / "packaging/build.py", "--into", work, "deb"]
    # File times must not lie in the future of a resumed guest.
    settings = {"PYTHONPATH": str(REPOSITORY / "lib"), "SOURCE_DATE_EPOCH": "1000000000"}
    subprocess.run(build, env={**os.environ, **settings}, check=True, stdout=subprocess.DEVNULL)
    (deb,) = work.glob("*.deb")
    subprocess.run(["dpkg-deb", "--extract", deb, work / "files"], check=True)
    compile_there = f"""mount --bind {work}/files {CACHE}/tree/mnt &&
        chroot {CACHE}/tree /usr/bin/python3 -IB -m compileall -q -s /mnt -p / /mnt/{LIBRARY}"""
    subprocess.run(["unshare", "--mount", "sh", "-c", compile_there], check=True, umask=0o022)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(deb, "root/jobreaper.deb")
        for name in ("strays", "listener", "hung-mount"):
            archive.add(REPOSITORY / "tests/lab" / name, f"usr/local/bin/{name}")
        for path in (work / "files").rglob("*.pyc"):
            archive.add(path, path.relative_to(work / "files"))
    return packed.getvalue()


class Guest(Machine):
    """Host node1, with partition main and users ana and ben."""

    def run(self, command, user="root", text=""):
        done = self.call(command, user, text.encode())
        assert done.returncode == 0, done
        return done.stdout.strip()

    def json(self, command, user="root"):
        return json.loads(self.run(f"{command} --json", user))

    def write(self, path, text, mode="644"):
        self.run(f"install -D -m {mode} /dev/stdin {shlex.quote(path)}", text=text)

    def until(self, condition, user="root"):
        """Waits in the guest for a shell command to succeed, and gives its output."""
        loop = f'until said=$({condition}\n); do sleep 1; done 2>/dev/null; echo "$said"'
        done = self.call(loop, user, seconds=PATIENCE / 2)
        assert done.returncode == 0, f"gave up waiting on: {condition}"
        return done.stdout.strip()

    def install_product(self):
        """This checkout's .deb. That wires nothing."""
        with tempfile.TemporaryDirectory() as work:
            archive = _product_archive(Path(work))
        unpack = "umask 022; tar -xm --no-same-owner -C / && chmod 755 /usr/local/bin/*"
        done = self.call(f"{unpack} && {_SLOW_PROGRAMS} && dpkg -i jobreaper.deb", data=archive)
        assert done.returncode == 0, done

    def wire(self, options=""):
        """Slurm and ssh. The Prolog and `systemctl daemon-reload` get more time than on a node."""
        folder = f"/{LIBRARY}/jobreaper/schedulers"
        self.run(sed('s/"prolog": 4.0/"prolog": 25.0/', f"{folder}/slurm/hook.py"))
        self.run(sed("s/^PATIENCE = 30$/PATIENCE = 300/", f"{folder}/commands.py"))
        self.run(f"jobreaper install slurm {options} && jobreaper install ssh")
        self.until("scontrol show slurmd")

    def start_accounting(self):
        # slurmctld has made up a cluster id, and exits if slurmdbd gives it another.
        self.run("rm /var/lib/slurm/slurmctld/clustername && start-accounting")

    def workspace(self):
        folder = f"/home/test-{next(_numbers)}"
        self.run(f"mkdir -m 777 {folder}")
        return folder

    def submit(self, script, options="", user="ana"):
        """Gives the job's id. Its output goes to slurm-ID.out in the user's home."""
        text = script if script.startswith("#!") else f"#!/bin/bash\n{script}\n"
        return self.run(f"sbatch --parsable {options}", user, text)

    def finish(self, job):
        """Waits for its end, Epilog included, and gives its state."""
        state = f"squeue -h -t all -j {job} -o %T"
        return self.until(f"{state} | grep -vxE 'PENDING|CONFIGURING|RUNNING|COMPLETING'")

    def closed_record(self, job):
        self.until(f"""jobreaper show {job} --json | grep -q '"state": *"ended"'""")
        return self.json(f"jobreaper show {job}")[-1]

    def heard(self, log):
        """The signals that a `listener` has logged."""
        return [line.split()[0] for line in self.run(f"cat {log}").splitlines()[1:]]

    def is_alive(self, log):
        """Whether a `listener` still holds its lock."""
        return self.run(f"test -s {log} && {{ flock -ns {log} true || echo held; }}") == "held"

    def boot_id(self):
        return self.run("cat /proc/sys/kernel/random/boot_id")
