"""Keep what it takes to explain a round's findings once its lab is gone."""

import shutil
import time

from soak import faults, plan

_VIEWS = {
    "processes": "ps -e -ww -o pid,ppid,sid,user,stat,etimes,cgroup:90,args",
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
        self._site, self._folder = site, folder
        self._timeline = []

    def note(self, text):
        """With the boot clock too, which records have and no fault steps."""
        uptime = time.clock_gettime(time.CLOCK_BOOTTIME)
        self._timeline.append(f"{time.strftime('%T', time.gmtime())} {uptime:.2f} {text}\n")

    def keep(self, jobs, findings):
        if not (self._folder and findings):
            return
        lab = self._site.lab
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / "findings").write_text("".join(f"{each}\n" for each in findings))
        (self._folder / "timeline").write_text("".join(self._timeline))
        for job in jobs:
            shutil.copytree(job.space.outside(), self._folder / "jobs" / job.id, dirs_exist_ok=True)
        for node in plan.NODES:
            space = lab.workspace()
            paths = " ".join((*_PATHS, *self._site.logs))
            lab.call(node, f"tar -c {paths} | tar -x -C {space}")  # which passes over sockets
            for name, command in _VIEWS.items():
                lab.call(node, f"{command} >{space}/{name} 2>&1")
            shutil.copytree(space.outside(), self._folder / node, dirs_exist_ok=True)
