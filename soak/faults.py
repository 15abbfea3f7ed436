"""Make each fault on the lab's hosts, and take it back. The admin host shares those it can."""

import random
import shutil
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from soak import plan
from soak.hosts import ADMIN, ARCHIVE_FOLDER, HOSTS, SPOOL, inside
from tests.support import until

SWITCHES = "/var/tmp/soak"  # which host/gremlin.py reads
_BROKEN_POLICIES = ("mode: [", "stagez: 1", "stages: []", "\x00")
_CLOCK_STEPS = (-30 * 86400, -3600, -45, 45, 3600, 30 * 86400)


def prepare(lab):
    packages = lab.library.parent
    shutil.copy(Path(__file__).parent / "host/gremlin.py", packages / "soak_gremlin.py")
    lab.run(ADMIN, f"python -m compileall -q {packages}/soak_gremlin.py")
    (packages / "soak.pth").write_text("import soak_gremlin\n")
    for name in ("soak_gremlin.py", "soak.pth"):
        (packages / name).chmod(0o644)
    for host in HOSTS:
        disk = _disk_of(host)
        lab.run(
            host,
            f"mkdir {SWITCHES} && install -m 666 /dev/null {SWITCHES}/killed && mkdir -p {disk} &&"
            f" mount -t tmpfs -o size=64m,mode=755 tmpfs {disk} && mount -o remount,size=32m /run",
        )


def _disk_of(host):
    return ARCHIVE_FOLDER if host == ADMIN else SPOOL


@contextmanager
def made(site, act):
    lab, dice = site.lab, random.Random(act.seed)
    step, policy = dice.choice(_CLOCK_STEPS), dice.choice(_BROKEN_POLICIES)
    both = (act.node, ADMIN)
    hosts, on_host = {
        plan.HOOKS_KILLED: (HOSTS, lambda host: _switched(lab, host, "kill", act.seed + 1)),
        plan.NODE_RESTART: ([act.node], lambda host: site.stopped(host, site.node_daemon)),
        plan.SERVER_RESTART: ([act.node], lambda _: site.server_stopped()),
        plan.FULL_SPOOL: (both, lambda host: _filled(lab, host, _disk_of(host))),
        plan.READ_ONLY_SPOOL: (both, lambda host: _read_only(lab, host, _disk_of(host))),
        plan.FULL_RUN: (both, lambda host: _filled(lab, host, "/run")),
        plan.CLOCK_STEP: (both, lambda host: _switched(lab, host, "clock", step)),
        plan.BROKEN_POLICY: (both, lambda host: lab.policy(host, policy)),
        plan.CUT_OFF: (
            [act.node],
            lambda host: lab.changed(host, "ip link set eth0 down", "ip link set eth0 up"),
        ),
    }.get(act.fault, ((), nullcontext))  # the rest are made by the act's first job
    with ExitStack() as stack:
        for host in hosts:
            stack.enter_context(on_host(host))
        yield


def lose_end_hook(lab, node, job):
    inside(lab, node, f"{SWITCHES}/no-end-{job.id}").write_text("1")


def killed(lab, host):
    """Of each process that the gremlin has killed: its job, its part, and the line it was at."""
    return [
        line.split() for line in inside(lab, host, f"{SWITCHES}/killed").read_text().splitlines()
    ]


@contextmanager
def _switched(lab, host, name, value):
    path = inside(lab, host, f"{SWITCHES}/{name}")
    path.write_text(str(value))
    yield
    path.unlink()


def _filled(lab, host, folder):
    return lab.changed(host, f"! cat /dev/zero >{folder}/ballast", f"rm {folder}/ballast")


@contextmanager
def _read_only(lab, host, folder):
    # The kernel refuses while a file is open for writing.
    until(lambda: lab.call(host, f"mount -o remount,ro {folder}").returncode == 0)
    yield
    lab.run(host, f"mount -o remount,rw {folder}")
