"""The gate: all that decides whether a user's process gets a signal.

    processes + jobs  ->  attribution  ->  decision  ->  kernel/signals.send
                          (whose is it)    (may we)      (takes only a permit)

docs/security.md gives the order in which to read the files.
"""
