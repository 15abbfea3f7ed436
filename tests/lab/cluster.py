"""The `lab` script as tests use it."""

import importlib.util
import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.patching import Patch
from tests.support import REPOSITORY, Listener, until

SYSTEM_PYTHON = "/usr/bin/python3"
POLICY = "/etc/jobreaper/jobreaper.yaml"
# Short enough for many tests, and long enough for a save of one second on a busy machine.
QUICK_POLICY = """
stages:
  - {signal: TERM, to: launchers, wait: 1}
  - {signal: TERM, wait: 2.5}
  - {signal: KILL, wait: 5}
"""
_LIBRARIES = ("ClusterShell", "psutil", "yaml", "structlog", "sqlalchemy", "typing_extensions")
_NAMESPACES = {"mount": "mnt", **{kind: kind for kind in ("pid", "uts", "ipc", "net", "cgroup")}}
# Bytecode that another worker is writing, under a name that is about to go.
_HALF_WRITTEN = shutil.ignore_patterns("*.pyc.*")
_numbers = itertools.count(1)


def lab_python():
    """The tests' own, unless it lies where the hosts have folders of their own."""
    python = os.path.realpath(sys.executable)
    return python if python.startswith(("/usr/", "/opt/", "/srv/")) else SYSTEM_PYTHON


def install_product(folder):
    """A venv that every lab user can reach, with this checkout in it."""
    subprocess.run([lab_python(), "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    shutil.copytree(REPOSITORY / "lib/jobreaper", packages / "jobreaper", ignore=_HALF_WRITTEN)
    shutil.copytree(REPOSITORY / "hooks", packages / "jobreaper/hooks")
    for spec in filter(None, map(importlib.util.find_spec, _LIBRARIES)):
        if spec.submodule_search_locations:
            shutil.copytree(Path(spec.origin).parent, packages / spec.name, ignore=_HALF_WRITTEN)
        else:
            shutil.copy(spec.origin, packages)
    subprocess.run([folder / "bin/python", "-m", "compileall", "-q", packages], check=True)
    command = folder / "bin/jobreaper"
    command.write_text(f"#!{folder}/bin/python\nimport jobreaper.__main__\n")
    command.chmod(0o755)
    subprocess.run(["chmod", "-R", "u=rwX,go=rX", folder], check=True)
    return packages / "jobreaper"


class _Host:
    """Enters a host as `lab run` does, at a fraction of its cost.

    It holds the namespaces open, as a pid could come to mean a process of the machine's.
    """

    def __init__(self, lab_folder, name):
        init = int((lab_folder / name / "pid.outside").read_text())
        self._namespaces = {
            option: os.open(f"/proc/{init}/ns/{kind}", os.O_RDONLY)
            for option, kind in _NAMESPACES.items()
        }
        self._path = (lab_folder / "path").read_text().strip()
        self._cgroups = [f"{(lab_folder / 'cgroup').read_text().strip()}/{name}/system"]
        if (lab_folder / "freezer").exists():
            self._cgroups.append(f"{(lab_folder / 'freezer').read_text().strip()}/{name}")

    def command_line(self, user, command):
        join = "".join(f"echo 0 >{cgroup}/cgroup.procs && " for cgroup in self._cgroups)
        held = f"/proc/{os.getpid()}/fd"
        return [
            *("sh", "-c", f'{join}exec "$@"', "sh", "nsenter"),
            *(f"--{option}={held}/{number}" for option, number in self._namespaces.items()),
            *("setpriv", "--reuid", user, "--regid", user, "--init-groups", "env", "-i"),
            *(f"PATH={self._path}", "SGE_ROOT=/var/lib/gridengine", "SGE_CELL=default"),
            "HOME=/root" if user == "root" else f"HOME=/home/{user}",
            *(f"USER={user}", f"LOGNAME={user}", "SHELL=/bin/bash"),
            *("bash", "--norc", "-c", f"cd; {command}"),
        ]

    def close(self):
        for number in self._namespaces.values():
            os.close(number)


class Lab:
    def __init__(self, folder, **settings):
        self.folder = folder / "lab"
        self.venv = folder / "venv"
        self.library = install_product(self.venv)
        # A copy, as the hosts' own /tmp, /home and /root may hide the checkout.
        shutil.copytree(REPOSITORY / "tests/lab", folder / "scripts", ignore=_HALF_WRITTEN)
        self._script = folder / "scripts/lab"
        self._environment = {
            **os.environ,
            "LAB": str(self.folder),
            "LAB_PATH": f"{self.venv}/bin",
            **settings,
        }
        self._background = []
        self._hosts = {}

    def up(self, kind):
        done = subprocess.run([self._script, "up", kind], env=self._environment, umask=0o022)
        assert done.returncode == 0, (self.folder / "log").read_text()
        for path in self.folder.glob("*/pid.outside"):
            self._hosts[path.parent.name] = _Host(self.folder, path.parent.name)

    def down(self):
        while self._hosts:
            self._hosts.popitem()[1].close()
        subprocess.run([self._script, "down"], env=self._environment, check=True)
        for process in self._background:
            process.communicate()

    def start(self, where, command, **options):
        """Runs on in the background. `where` is `HOST` or `USER@HOST`."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        user, _, host = where.rpartition("@")
        assert host in self._hosts, f"{host} is not up"
        process = subprocess.Popen(
            self._hosts[host].command_line(user or "root", command),
            env={"PATH": "/usr/sbin:/usr/bin"},
            encoding="utf-8",
            errors="surrogateescape",
            umask=0o022,
            # The kernel may share out the cores by session, and each daemon and stray has its own.
            start_new_session=True,
            **{**pipes, **options},
        )
        self._background.append(process)
        return process

    def call(self, where, command, text=""):
        process = self.start(where, command)
        output, errors = process.communicate(text, timeout=120)
        self._background.remove(process)
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def run(self, where, command, text=""):
        done = self.call(where, command, text)
        assert done.returncode == 0, done
        return done.stdout.strip()

    def json(self, where, command):
        return json.loads(self.run(where, f"{command} --json"))

    def write(self, where, path, text, mode="644"):
        path = shlex.quote(str(path))
        command = f'mkdir -p "$(dirname {path})" && cat >{path}.new && chmod {mode} {path}.new'
        self.run(where, f"{command} && mv {path}.new {path}", text)

    def outside(self, path):
        """A path under the shared /home, as the tests see it."""
        return self.folder / str(path).lstrip("/")

    def workspace(self):
        return Workspace(self)

    def records(self, node, job):
        show = f"jobreaper show {shlex.quote(job)} --json"
        done = self.call(node, f"{show} --local")
        if "unrecognized arguments" in done.stderr:  # an earlier release, which reads no more
            done = self.call(node, show)
        return json.loads(done.stdout) if done.returncode == 0 else []

    def closed_record(self, node, job):
        def closed():
            return [each for each in self.records(node, job)[-1:] if each["state"] == "ended"]

        return until(closed)[0]

    def log(self, node):
        lines = self.call(node, "cat /var/log/jobreaper.log").stdout.splitlines()
        return [json.loads(line) for line in lines]

    def install_ssh(self, nodes):
        self.run("login", f"jobreaper install ssh -w {','.join(nodes)}")
        for node in nodes:  # sshd takes a moment to start again
            probe = f"PBS_JOBCOOKIE=x ssh {node} printenv PBS_JOBCOOKIE"
            until(lambda node=node, probe=probe: self.call(node, probe).returncode == 0)

    def processes(self, where, options=""):
        return self.json(where, f"jobreaper ps {options}")

    @contextmanager
    def frozen(self, node, pid):
        """In a v1 freezer, where not even KILL ends a process."""
        folder = f"/tmp/freezer/{self.folder.parent.name}"
        mount = "mkdir -p /tmp/freezer && mount -t cgroup -o freezer freezer /tmp/freezer"
        self.run(node, f"{mount} && mkdir {folder} && echo {pid} >{folder}/cgroup.procs")
        try:
            self.run(node, f"echo FROZEN >{folder}/freezer.state")
            until(lambda: self.run(node, f"cat {folder}/freezer.state") == "FROZEN")
            yield
        finally:
            self.run(node, f"echo THAWED >{folder}/freezer.state")
            self.call(node, f"echo {pid} >/tmp/freezer/cgroup.procs")
            until(lambda: self.call(node, f"rmdir {folder}").returncode == 0)
            self.run(node, "umount /tmp/freezer")

    @contextmanager
    def witness(self, node):
        """Asks for the signal witness, in an instance that sees the lab's processes alone."""
        tracing = "/sys/kernel/tracing"
        instance = (
            f"{tracing}/instances/jobreaper-{self.run(node, 'stat -Lc %i /proc/self/ns/pid')}"
        )
        cgroup = Path((self.folder / "cgroup").read_text().strip())
        threads = [path.read_text() for path in cgroup.rglob("cgroup.threads")]
        pids = " ".join([str(os.getpid()), *"".join(threads).split()])  # and what we start there
        confine = f"echo 1 >{instance}/options/event-fork && echo {pids} >{instance}/set_event_pid"
        self.run(node, f"mount -t tracefs tracefs {tracing} && mkdir {instance}")
        try:
            self.run(node, confine)
            with self.policy(node, "signal_witness: true"):
                yield instance
        finally:
            self.run(node, f"[ ! -d {instance} ] || rmdir {instance}; umount -l {tracing}")

    def why(self, node, job):
        return self.json(node, f"jobreaper why {shlex.quote(job)}")

    def state_of(self, node, pid):
        return self.call(node, f"ps -o state= -p {pid}").stdout.strip()

    @contextmanager
    def changed(self, where, change, undo):
        self.run(where, change)
        try:
            yield
        finally:
            self.run(where, undo)

    @contextmanager
    def policy(self, node, text):
        self.write(node, "/etc/jobreaper/conf.d/test.yaml", text)
        try:
            yield
        finally:
            self.run(node, "rm /etc/jobreaper/conf.d/test.yaml")

    def own_usr(self, node):
        """From now on, what the node writes under /usr stays off the machine."""
        upper, work = (self.folder / node / name for name in ("usr-upper", "usr-work"))
        arch = self.folder / "arch"  # see up_sge in `lab`
        self.run(
            node,
            f"set -e; mkdir {upper} {work} /run/local; mount --bind /usr/local /run/local\n"
            f"mount -t overlay overlay -o lowerdir=/usr,upperdir={upper},workdir={work} /usr\n"
            "mount --move /run/local /usr/local\n"
            f"[ ! -e {arch} ] || mount --bind {arch} /usr/share/gridengine/util/arch\n"
            "rm -f /var/lib/man-db/auto-update",  # or dpkg indexes every man page, each time
        )

    def without_cgroup_tree(self, node):
        mount = "mount -t cgroup2 cgroup2 /sys/fs/cgroup"
        return self.changed(node, "umount /sys/fs/cgroup", mount)

    def full_spool(self, node):
        spool = "/var/spool/jobreaper"
        mount = f"mkdir -p {spool} && mount -t tmpfs -o size=4k,mode=755 tmpfs {spool}"
        return self.changed(
            node, f"{mount} && head -c 4096 /dev/zero >{spool}/x", f"umount -l {spool}"
        )

    @contextmanager
    def sabotaged(self, node, module, addition, *, loaded=True):
        """On this node alone, one module of the library has some lines added to it.

        The node must load that module during the `with`, or must not if `loaded` is false.
        """
        patch = Patch(self.library, module, addition, self.folder)
        path, copy = self.library / module, "/tmp/sabotaged.py"
        self.write(node, copy, patch.text)
        mount = f"touch -d @{patch.version} {copy} && mount --bind {copy} {path}"
        with self.changed(node, mount, f"umount -l {path}"), patch.expecting(loaded=loaded):
            yield

    def patient(self, node, module):
        """Lengthens a module's deadline, which a busy machine can miss, for a test of its work."""
        return self.sabotaged(node, module, "_PATIENCE = 15.0")

    @contextmanager
    def syslog(self, node):
        """Gives a function that returns what the node has sent to syslog so far."""
        space = self.workspace()
        daemon = f"""
import os, socket
sink = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
sink.bind("/run/log")
os.chmod("/run/log", 0o666)
with open("{space}/syslog", "wb", buffering=0) as file:
    while line := sink.recv(65536):
        file.write(line + b"\\n")
"""
        self.start(node, f"echo $$ >{space}/pid; exec python3 -c {shlex.quote(daemon)}")
        until(space.outside("syslog").exists)
        try:
            yield space.outside("syslog").read_text
        finally:
            self.run(node, f"kill $(cat {space}/pid); rm /run/log")


class Workspace:
    """One test's folder on the shared /home. As a string, it is its path on the hosts."""

    def __init__(self, lab):
        self._lab = lab
        self._path = f"/home/test-{next(_numbers)}"
        self.outside().mkdir()
        self.outside().chmod(0o777)

    def __str__(self):
        return self._path

    def outside(self, name=""):
        return self._lab.outside(self._path) / name

    def script(self, name, text):
        self.outside(name).write_text(text if text.startswith("#!") else f"#!/bin/sh\n{text}\n")
        self.outside(name).chmod(0o755)
        return f"{self}/{name}"

    def listener(self, name):
        return Listener(self.outside(name))

    def reach(self, name):
        """Waits for a job to have made this file."""
        until(lambda: self.outside(name).exists())

    def pause(self, name="go"):
        """A shell command that says it was reached, then waits for `proceed`."""
        os.mkfifo(self.outside(f"{name}.gate"))
        self.outside(f"{name}.gate").chmod(0o666)
        return f"{{ touch {self}/{name}; read -r _; }} <>{self}/{name}.gate"

    def proceed(self, name="go"):
        self.reach(name)
        self.outside(f"{name}.gate").write_text("\n")

    def strays(self, name="strays"):
        """As `0 of 14`."""
        command = [SYSTEM_PYTHON, REPOSITORY / "tests/lab/strays", "alive", self.outside(name)]
        output = subprocess.run(command, capture_output=True, text=True).stdout
        return output.partition(" alive")[0]

    def release_strays(self):
        for kind in self.outside().glob("*/own-session"):
            (kind.parent / "stop").touch()


@contextmanager
def bystander(lab, where, prefix=""):
    """A process of the same user that must get no signal at all."""
    space = lab.workspace()
    lab.run(where, f"{prefix} listener {space}/log --detach")
    listener = space.listener("log")
    yield listener
    assert (listener.alive, listener.heard) == (True, [])
    lab.run(where, f"{prefix} kill -KILL {listener.pid}")


def events(record, kind):
    return [event for event in record["events"] if event["event"] == kind]


def leftover(record, listener):
    (found,) = (each for each in record["leftovers"] if each["pid"] == listener.pid)
    return found
