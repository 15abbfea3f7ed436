"""What ended a job: the facts that an end hook gathers, and what they add up to."""

EXIT = "exit"
DELETED = "deleted"
TIME_LIMIT = "time-limit"
MEMORY_LIMIT = "memory-limit"
OOM = "oom"
SIGNAL = "signal"
SUPERVISOR_LOST = "supervisor-lost"
NODE_REBOOT = "node-reboot"
UNKNOWN = "unknown"
ALL = (EXIT, DELETED, TIME_LIMIT, MEMORY_LIMIT, OOM, SIGNAL, SUPERVISOR_LOST, NODE_REBOOT, UNKNOWN)
