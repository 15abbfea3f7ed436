"""A lab host made to look like RHEL 8. The mounts are real; the missing calls are simulated."""

from contextlib import ExitStack, contextmanager

NO_PIDFD = """
def _not_implemented(*arguments):
    raise OSError(38, "Function not implemented")
# Some builds of Python lack these two to begin with.
setattr(os, "pidfd_open", _not_implemented)
setattr(signal, "pidfd_send_signal", _not_implemented)
"""
_NO_CGROUP_KILL = """
def _write(path, control, value, write=_write):
    write(path, control.replace("cgroup.kill", "cgroup.missing"), value)
"""
_V1 = "/sys/fs/cgroup/freezer"


@contextmanager
def old_host(lab, node, *, v2_tree, hidepid):
    with ExitStack() as stack:
        enter = stack.enter_context
        enter(lab.sabotaged(node, "kernel/signals.py", NO_PIDFD))
        assert "cgroup.kill" in (lab.library / "kernel/cgroup.py").read_text()
        enter(lab.sabotaged(node, "kernel/cgroup.py", _NO_CGROUP_KILL))
        if not v2_tree:
            enter(lab.without_cgroup_tree(node))
            mount = f"mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup && mkdir {_V1}"
            mount += f" && mount -t cgroup -o freezer freezer {_V1}"
            mount += f" && mount -o remount,bind,ro {_V1}"  # the hierarchy is the machine's
            enter(lab.changed(node, mount, "umount -R /sys/fs/cgroup"))
        if hidepid:
            remount = "mount -o remount,hidepid={} /proc"
            enter(lab.changed(node, remount.format(hidepid), remount.format(0)))
        yield
