"""Break the lab's copy of the product, so that one count must rise."""

import os

from soak import plan
from soak.tally import OUT, RECORDS, REQUEUED, SIGNALS, SURVIVORS
from tests.lab.torque.batch import MOM_PRIV

_BY_OWNER = """
def conclude(harvest, *arguments, whole=conclude, **options):
    import signal
    from jobreaper.kernel import scan, signals
    for process in scan.afresh():
        if process.uid == harvest.watches[0].job.uid:
            signals.send(process.id, signal.SIGWINCH)
    whole(harvest, *arguments, **options)
"""
_BLIND = """
def conclude(harvest, *arguments, whole=conclude, **options):
    harvest.verdicts = []
    whole(harvest, *arguments, **options)
"""
_ADDITIONS = {
    SIGNALS: ("lifecycle.py", _BY_OWNER),
    SURVIVORS: ("lifecycle.py", _BLIND),
    RECORDS: ("spool/journal.py", "Journal._append = lambda *_: None"),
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


def apply(site, count):
    if count in _ADDITIONS:
        module, addition = _ADDITIONS[count]
        with (site.lab.library / module).open("a") as file:
            file.write(f"\n{addition}\n")
        return
    hook, lines = _FIRST_LINES[site.name, count]
    for node in plan.NODES:
        site.lab.run(node, f"sed -i '1r /dev/stdin' {hook}", lines)
