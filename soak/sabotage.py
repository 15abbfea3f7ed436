"""Break the lab's copy of the product, so that one count must rise."""

import os
from contextlib import contextmanager

from soak import plan
from soak.tally import ARCHIVE, CAUSES, OUT, RECORDS, REQUEUED, SIGNALS, SURVIVORS
from tests.lab.torque.batch import MOM_PRIV
from tests.patching import Patch, PatchedNothing, sed

_BY_OWNER = """
def finish(cleanup, *arguments, whole=finish, **options):
    import signal
    from jobreaper.kernel import scan, signals
    for process in scan.afresh():
        if process.uid == cleanup.tracked_jobs[0].job.uid:
            signals.pass_on(process.id, signal.SIGWINCH)
    whole(cleanup, *arguments, **options)
"""
_BLIND = """
def finish(cleanup, *arguments, whole=finish, **options):
    cleanup.verdicts = []
    whole(cleanup, *arguments, **options)
"""
_DELETED_AS_EXIT = """
def diagnose(record, whole=diagnose):
    found = whole(record)
    return found._replace(cause=causes.EXIT) if found.cause == causes.DELETED else found
"""
_ADDITIONS = {
    SIGNALS: ("lifecycle/job_end.py", _BY_OWNER),
    SURVIVORS: ("lifecycle/job_end.py", _BLIND),
    RECORDS: ("spool/writer.py", "RecordWriter._append = lambda *_: None"),
    CAUSES: ("spool/diagnosis.py", _DELETED_AS_EXIT),
    ARCHIVE: ("archive/copies.py", "number_among = lambda *_: None"),
}

# These fail for every fifth job, once.
_FAILS = "j={}; j=${{j%%.*}}; [ $((j % 5)) = 0 ] && /bin/mkdir /tmp/failed-$j && {}\n"
_SGE_WRAPPER = "$(SGE_SINGLE_LINE=1 qconf -sconf $(hostname) | awk '/^shepherd_cmd/ {print $2}')"
_SGE_FAILS = (_SGE_WRAPPER, _FAILS.format("${PWD##*/}", "exit 7"))
_SLURM_FAILS = _FAILS.format("$SLURM_JOB_ID", "exit 1")
_OFFLINE = f"{os.environ.get('TORQUE_PREFIX')}/bin/pbsnodes -o node2"
_FAILING_HOOKS = {
    ("sge", OUT): _SGE_FAILS,
    ("sge", REQUEUED): _SGE_FAILS,
    ("slurm", OUT): ("/etc/slurm/jobreaper/slurm_epilog", _SLURM_FAILS),
    ("slurm", REQUEUED): ("/etc/slurm/jobreaper/slurm_prolog", _SLURM_FAILS),
    ("torque", OUT): (f"{MOM_PRIV}/prologue", _FAILS.format("$1", _OFFLINE)),
    ("torque", REQUEUED): (f"{MOM_PRIV}/prologue", _FAILS.format("$1", "exit 2")),
}
_INSERT = r"/^\(HOOK_PYTHON\|SITE_HOOK\)=/r /dev/stdin"  # among a hook's first shell commands


def is_possible(scheduler, count):
    return count in _ADDITIONS or (scheduler, count) in _FAILING_HOOKS


@contextmanager
def applied(site, count):
    """Gives a function to call after each `install`. Fails if it has patched nothing."""
    lab = site.lab
    if count in _ADDITIONS:
        module, addition = _ADDITIONS[count]
        patch = Patch(lab.library, module, addition, lab.folder)
        (lab.library / module).write_text(patch.text)
        with patch.expecting(loaded=True):
            yield lambda: None
    elif count:
        hook, lines = _FAILING_HOOKS[site.name, count]
        yield lambda: [lab.run(node, sed(_INSERT, hook), lines) for node in plan.NODES]
        if all(lab.call(node, "ls -d /tmp/failed-*").returncode for node in plan.NODES):
            raise PatchedNothing(f"the patched {hook} failed for no job")
    else:
        yield lambda: None
