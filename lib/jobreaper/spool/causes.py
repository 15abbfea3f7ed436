"""The causes of a job's end. Hooks need these names, and do not load `diagnosis.py` for them."""

EXIT = "exit"
DELETED = "deleted"
TIME_LIMIT = "time-limit"
MEMORY_LIMIT = "memory-limit"
OOM = "oom"
SIGNAL = "signal"
PREEMPTED = "preempted"
REQUEUED = "requeued"
HELD = "held"  # taken off its node, and kept in the queue until someone releases it
HOOK_FAILED = "hook-failed"  # a prolog or the like of the site's
NODE_FAILURE = "node-failure"  # the scheduler took one of its nodes for dead
SUPERVISOR_LOST = "supervisor-lost"
NODE_REBOOT = "node-reboot"
UNKNOWN = "unknown"
ALL = (
    EXIT,
    DELETED,
    TIME_LIMIT,
    MEMORY_LIMIT,
    OOM,
    SIGNAL,
    PREEMPTED,
    REQUEUED,
    HELD,
    HOOK_FAILED,
    NODE_FAILURE,
    SUPERVISOR_LOST,
    NODE_REBOOT,
    UNKNOWN,
)
