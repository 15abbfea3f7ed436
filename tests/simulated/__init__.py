"""Tests on a simulated node. They need no root, and touch no real process.

`stand_ins.py` lists all that is replaced, and `guard.py` fails a test that gets past it. Tests
reach the library through `jobs.py` and `commands.py`.
"""
