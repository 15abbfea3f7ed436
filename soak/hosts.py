"""The lab's hosts as the soak sets them up: their policy, their wiring and their programs."""

from pathlib import Path

from soak import plan, scripts
from tests.lab.cluster import POLICY
from tests.lab.wrong_signals import atd, let_ana_become_root
from tests.patching import sed

ADMIN = "login"
HOSTS = (*plan.NODES, ADMIN)
SPOOL = "/var/spool/jobreaper"
ARCHIVE_FOLDER = "/var/lib/archive"
ARCHIVE = f"{ARCHIVE_FOLDER}/archive.sqlite"
BRIEF_SPARING = 1  # seconds

_LIFETIME = 86400  # of strays and listeners: none may expire before it is counted
STAGES = """
stages:
  - {signal: TERM, to: launchers, wait: 0.5}
  - {signal: TERM, wait: 0.5}
  - {signal: KILL, wait: 5}
ssh_timeout: 4
"""
# Neither may lead to a signal: the first matches only in queues that are not enforced.
RULES = f"""
rules:
  helpers: {{program: {scripts.RULE_PROGRAM}, in_jobs: true, max_age: 1ms, action: reap}}
  daemons: {{command: '^(\\S*/)?(slurm|munge|sge_|pbs_)', max_age: 1ms, action: reap}}
"""
# The earlier release does not know these keys.
NEWER_KEYS = f"""
spare:
  licences: {{user: {scripts.SPARED_USER}, program: {scripts.SPARED_PROGRAM}, max_age: 12h}}
  brief: {{program: {scripts.BRIEFLY_SPARED_PROGRAM}, max_age: {BRIEF_SPARING}s}}
queues:
  {plan.UPKEEP}: {{reap_system_jobs: true}}
archive: {ARCHIVE}
"""


def inside(lab, host, path):
    """A host's file as this process sees it, which saves starting a command there."""
    init = (lab.folder / host / "pid.outside").read_text().strip()
    return Path(f"/proc/{init}/root{path}")


def prepare(lab):
    prolong = f"s/^LIFETIME = .*/LIFETIME = {_LIFETIME}/"
    for node in plan.NODES:
        for program in ("strays", "listener"):
            lab.run(node, sed(prolong, f"/usr/local/bin/{program}"))
        lab.run(
            node,
            "chmod 666 /dev/fuse && mkdir /tmp/content && echo hello >/tmp/content/file &&"
            f" mksquashfs /tmp/content {scripts.IMAGE} -no-progress -processors 1",
        )
        atd(lab, node).restart()
        let_ana_become_root(lab, node)


def set_policy(lab, text):
    for host in HOSTS:
        lab.write(host, POLICY, text)


def wire(site, *queues):
    options = " ".join(f"--queue {queue}" for queue in queues)
    observe = " --observe" * (plan.OBSERVED in queues)
    site.lab.run(site.installer, f"jobreaper install {site.name} -w node[1-2] {options}{observe}")


def wire_all(site):
    wire(site, plan.ENFORCED, plan.TRIAL, plan.UPKEEP)
    wire(site, plan.OBSERVED)
    site.lab.install_ssh(plan.NODES)
    site.await_wiring()
