"""Calls hooks from the processes that a MOM calls them from. One JSON order a line on stdin.

{"hook": CALL}                     as on a sister: a child of the main MOM
{"hook": CALL, "forked": true}     as the first node's epilogue: a child of a fork
{"hook": CALL, "run": ARGV, ...}   as a job: its session's leader runs the hook, then becomes ARGV
{"run": ARGV, "env": {...}}        as a task

Each is answered with an exit status, once the hook or ARGV has ended.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys

OWNER = 2001


def call_hook(call):
    def as_captured():
        os.umask(int(call["umask"], 8))
        blocked = int(call["sigblk"], 16)
        signal.pthread_sigmask(signal.SIG_SETMASK, [n + 1 for n in range(31) if blocked >> n & 1])
        for descriptor in (1, 2):
            if str(descriptor) not in call["fds"]:
                os.close(descriptor)

    return subprocess.call(
        call["argv"],
        env=call["env"],
        cwd=call["cwd"],
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        start_new_session=True,
        preexec_fn=as_captured,
    )


def in_fork(order):
    if "run" not in order:
        os._exit(call_hook(order["hook"]))
    os.setsid()
    for _ in range(order.get("times", 1) if "hook" in order else 0):
        if status := call_hook(order["hook"]):
            os._exit(status)
    os.dup2(2, 1)
    os.setgroups([])
    os.setgid(OWNER)
    os.setuid(OWNER)
    os.execve(order["run"][0], order["run"], order["env"])


lock = os.open("/var/spool/torque/mom_priv/mom.lock", os.O_RDWR | os.O_CREAT)
fcntl.lockf(lock, fcntl.LOCK_EX)
print(os.getpid(), flush=True)
for order in map(json.loads, sys.stdin):
    if set(order) == {"hook"}:
        status = call_hook(order["hook"])
    else:
        status = os.waitstatus_to_exitcode(os.waitpid(os.fork() or in_fork(order), 0)[1])
    print(status, flush=True)
