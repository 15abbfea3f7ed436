"""Break the lab's copy of the product, so that one count must rise."""

import os
from contextlib import ExitStack, contextmanager

from soak import plan
from soak.tally import OUT, RECORDS, REQUEUED, SIGNALS, SURVIVORS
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
_ADDITIONS = {
    SIGNALS: ("lifecycle/job_end.py", _BY_OWNER),
    SURVIVORS: ("lifecycle/job_end.py", _BLIND),
    RECORDS: ("spool/writer.py", "RecordWriter._append = lambda *_: None"),
}

# These fail for every fifth job, once.
_PYTHON_FAILS = """import os, re, sys
_job = re.search(r"\\d+", {job})[0]
if int(_job) % 5 == 0 and not os.path.exists(f"/run/failed-{{_job}}"):
    os.mkdir(f"/run/failed-{{_job}}")
    {failure}
"""
_SLURM_FAILS = "[ $((SLURM_JOB_ID % 5)) = 0 ] && /bin/mkdir /run/failed-$SLURM_JOB_ID && exit 1\n"
_SGE_FAILS = _PYTHON_FAILS.format(job="os.getcwd().partition('active')[2]", failure="os._exit(7)")
_OFFLINE = f"os.system('{os.environ.get('TORQUE_PREFIX')}/bin/pbsnodes -o node2')"
_SGE_WRAPPER = "$(SGE_SINGLE_LINE=1 qconf -sconf $(hostname) | awk '/^shepherd_cmd/ {print $2}')"
_FIRST_LINES = {
    ("sge", OUT): (_SGE_WRAPPER, _SGE_FAILS),
    ("sge", REQUEUED): (_SGE_WRAPPER, _SGE_FAILS),
    ("slurm", OUT): ("/etc/slurm/jobreaper/slurm_epilog", _SLURM_FAILS),
    ("slurm", REQUEUED): ("/etc/slurm/jobreaper/slurm_prolog", _SLURM_FAILS),
    ("torque", OUT): (
        f"{MOM_PRIV}/prologue",
        _PYTHON_FAILS.format(job="sys.argv[1]", failure=_OFFLINE),
    ),
    ("torque", REQUEUED): (
        f"{MOM_PRIV}/prologue",
        _PYTHON_FAILS.format(job="sys.argv[1]", failure="os._exit(2)"),
    ),
}


@contextmanager
def applied(site, count):
    """Fails if it has patched nothing. With no count, it does nothing."""
    with ExitStack() as stack:
        if count in _ADDITIONS:
            module, addition = _ADDITIONS[count]
            patch = Patch(site.lab.library, module, addition, site.lab.folder)
            (site.lab.library / module).write_text(patch.text)
            stack.enter_context(patch.expecting(loaded=True))
        elif count:
            stack.enter_context(_failing_hook(site.lab, *_FIRST_LINES[site.name, count]))
        yield


@contextmanager
def _failing_hook(lab, hook, lines):
    for node in plan.NODES:
        lab.run(node, sed("1r /dev/stdin", hook), lines)
    yield
    if all(lab.call(node, "ls -d /run/failed-*").returncode for node in plan.NODES):
        raise PatchedNothing(f"the patched {hook} failed for no job")
