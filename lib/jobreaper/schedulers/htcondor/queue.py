"""Every job in the queue of this host's schedd, idle and held ones too."""

from __future__ import annotations

from jobreaper.errors import Failure
from jobreaper.schedulers import commands
from jobreaper.schedulers.queues import Queue

_OTHER_SCHEDD = "_CONDOR_SCHEDD_"  # HOST, NAME or ADDRESS_FILE, in any letter case


def read(patience: float) -> Queue:
    """By cluster. Raises Failure on any doubt."""
    for name in commands.environment():
        if name.upper().startswith(_OTHER_SCHEDD):
            raise Failure(f"{name} may send condor_q to another schedd; unset it")
    # In XML alone an empty queue differs from silence.
    everything = ("-allusers", "-xml", "-attributes", "ClusterId,ProcId")
    root = commands.xml("condor_q", *everything, root="classads", patience=patience)
    numbers = {ad.findtext("a[@n='ClusterId']/i", "") for ad in root}
    if not all(map(str.isdigit, numbers)):
        raise Failure("condor_q gave a job with no ClusterId")
    return Queue(numbers)
