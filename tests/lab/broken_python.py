"""Ways in which the Python of one node's hooks cannot start. The system's own still does."""

FAULTS = ("missing", "dies as it starts")


def broken_python(lab, node, fault):
    """For a `with`."""
    folder = lab.venv / "bin" if fault == "missing" else lab.library.parent
    change = f"mount -t tmpfs -o mode=755 none {folder}"
    if fault != "missing":
        change += f" && echo 'import os; os._exit(1)' >{folder}/fatal.pth"
    return lab.changed(node, change, f"umount -l {folder}")
