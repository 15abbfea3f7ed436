"""Each scheduler as the soak drives it. Nothing here asks jobreaper."""

from soak.sites.openpbs import OpenPBS
from soak.sites.sge import GridEngine
from soak.sites.slurm import Slurm
from soak.sites.torque import Torque

SITES = {site.name: site for site in (GridEngine, Slurm, Torque, OpenPBS)}
