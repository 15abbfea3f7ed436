"""A stub for running processes of release ce4048b. `earlier_release.py` says why."""

from jobreaper.earlier_release import names_of

__getattr__ = names_of(__name__)
