"""Keep what it takes to explain a round's findings once its lab is gone."""

import subprocess
import time
from itertools import count

from soak import faults, plan

_VIEWS = {
    "processes": "ps -e -ww -o pid,ppid,sid,user,stat,etimes,cgroup:90,args",
    "tags": "grep -sE '^Max file locks +[0-9]' /proc/[0-9]*/limits",
    "verdicts": "jobreaper ps --json",
    "next-sweep": "jobreaper sweep --dry-run",
}
_PATHS = (
    *("/var/spool/jobreaper/jobs", "/var/log/jobreaper.log", "/var/lib/jobreaper/claims"),
    *("/run/jobreaper", f"{faults.SWITCHES}/killed"),
)


class Evidence:
    def __init__(self, site, folder):
        """With no folder, nothing is kept."""
        self._site = site
        self._folders = folder and (folder / f"{site.name}-{number}" for number in count(1))
        self._timeline, self._kept = [], 0

    def note(self, text):
        """With the boot clock too, which records have and no fault steps."""
        uptime = time.clock_gettime(time.CLOCK_BOOTTIME)
        self._timeline.append(f"{time.strftime('%T', time.gmtime())} {uptime:.2f} {text}\n")

    def keep(self, jobs, findings):
        """`findings` are all so far."""
        findings, self._kept = findings[self._kept :], len(findings)
        if not (self._folders and findings):
            return
        lab, folder = self._site.lab, next(self._folders)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "findings").write_text("".join(f"{each}\n" for each in findings))
        (folder / "timeline").write_text("".join(self._timeline))
        for job in jobs:
            _copy(job.space, folder / "jobs" / job.id)
        for node in plan.NODES:
            space = lab.workspace()
            paths = " ".join((*_PATHS, *self._site.logs))
            lab.call(node, f"tar -c {paths} | tar -x -C {space}")  # which passes over sockets
            for name, command in _VIEWS.items():
                lab.call(node, f"{command} >{space}/{name} 2>&1")
            _copy(space, folder / node)


def _copy(space, folder):
    """Pipes and sockets too, which shutil refuses."""
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "-aT", space.outside(), folder], check=True)
