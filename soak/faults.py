"""Make each fault on the lab's hosts, and take it back."""

import random
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path

from soak import plan
from tests.support import until

SWITCHES = "/run/soak"  # which host/gremlin.py reads
_SPOOL = "/var/spool/jobreaper"
_BROKEN_POLICIES = ("mode: [", "stagez: 1", "stages: []", "\x00")
_CLOCK_STEPS = (-30 * 86400, -3600, -45, 45, 3600, 30 * 86400)


def prepare(lab):
    packages = lab.library.parent
    shutil.copy(Path(__file__).parent / "host/gremlin.py", packages / "soak_gremlin.py")
    lab.run("login", f"python -m compileall -q {packages}/soak_gremlin.py")
    (packages / "soak.pth").write_text("import soak_gremlin\n")
    for name in ("soak_gremlin.py", "soak.pth"):
        (packages / name).chmod(0o644)
    for node in plan.NODES:
        lab.run(node, f"mkdir {SWITCHES} && install -m 666 /dev/null {SWITCHES}/killed")
        lab.run(node, f"mkdir -p {_SPOOL} && mount -t tmpfs -o size=64m,mode=755 tmpfs {_SPOOL}")


def made(site, act):
    """A context manager."""
    lab, node, dice = site.lab, act.node, random.Random(act.seed)
    return {
        plan.HOOKS_KILLED: lambda: _switched(lab, plan.NODES, "kill", act.seed + 1),
        plan.NODE_RESTART: lambda: site.stopped(node, site.node_daemon),
        plan.SERVER_RESTART: site.server_stopped,
        plan.FULL_SPOOL: lambda: lab.changed(
            node, f"! cat /dev/zero >{_SPOOL}/ballast", f"rm {_SPOOL}/ballast"
        ),
        plan.READ_ONLY_SPOOL: lambda: _read_only_spool(lab, node),
        plan.CLOCK_STEP: lambda: _switched(lab, [node], "clock", dice.choice(_CLOCK_STEPS)),
        plan.BROKEN_POLICY: lambda: lab.policy(node, dice.choice(_BROKEN_POLICIES)),
        plan.CUT_OFF: lambda: lab.changed(node, "ip link set eth0 down", "ip link set eth0 up"),
    }[act.fault]()


@contextmanager
def _switched(lab, nodes, name, value):
    path = f"{SWITCHES}/{name}"
    with ExitStack() as stack:
        for node in nodes:
            stack.enter_context(lab.changed(node, f"echo {value} >{path}", f"rm {path}"))
        yield


@contextmanager
def _read_only_spool(lab, node):
    # The kernel refuses while a hook is writing.
    until(lambda: lab.call(node, f"mount -o remount,ro {_SPOOL}").returncode == 0)
    yield
    lab.run(node, f"mount -o remount,rw {_SPOOL}")
