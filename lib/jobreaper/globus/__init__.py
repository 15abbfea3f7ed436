"""Globus's job managers, which hand jobs to a scheduler. Nothing of Globus is wired."""
