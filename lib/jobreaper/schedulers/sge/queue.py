"""Every job in Grid Engine's queue, pending and held ones too."""

from __future__ import annotations

import os
import pwd
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.schedulers import commands
from jobreaper.schedulers.queues import Queue

# `-q '*'` would not undo a `-q`: it hides the pending jobs that no queue can take.
_FILTERS = {b"-l", b"-pe", b"-q", b"-qs", b"-U"}


def read(patience: float) -> Queue:
    """Raises Failure on any doubt."""
    _refuse_default_filters()
    everything = ("-u", "*", "-s", "a", "-xml")
    qstat = commands.beside("qconf", "qstat")
    root = commands.xml(qstat, *everything, root="job_info", patience=patience)
    numbers = {entry.findtext("JB_job_number", "") for entry in root.iter("job_list")}
    has_both_lists = root.find("queue_info") is not None and root.find("job_info") is not None
    if not has_both_lists or not all(map(str.isdigit, numbers)):
        raise Failure("qstat's answer is no list of jobs")
    return Queue(numbers)


def _refuse_default_filters() -> None:
    settings = commands.environment()
    root, cell = (
        settings.get("SGE_ROOT", "/var/lib/gridengine"),
        settings.get("SGE_CELL", "default"),
    )
    try:
        home = pwd.getpwuid(os.getuid()).pw_dir  # as qstat does: `sudo -E` keeps another's HOME
    except KeyError:
        raise Failure("this account has no name") from None
    for path in (f"{root}/{cell}/common/sge_qstat", f"{home}/.sge_qstat"):
        with suppress(FileNotFoundError), open(path, "rb") as file:
            if found := _FILTERS & {w for line in file for w in line.partition(b"#")[0].split()}:
                raise Failure(f"{min(found).decode()} in {path} hides jobs from qstat")
