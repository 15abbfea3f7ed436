"""The registry: one adapter for each scheduler. `base.py` says what an adapter must implement."""

from jobreaper.schedulers import base
from jobreaper.schedulers.htcondor.adapter import HTCONDOR
from jobreaper.schedulers.openpbs.adapter import OPENPBS
from jobreaper.schedulers.sge.adapter import GRID_ENGINE
from jobreaper.schedulers.slurm.adapter import SLURM
from jobreaper.schedulers.torque.adapter import TORQUE

# The code below the adapters finds them here, and so need not import them.
base.REGISTERED.update(
    (each.name, each) for each in (GRID_ENGINE, TORQUE, OPENPBS, SLURM, HTCONDOR)
)
