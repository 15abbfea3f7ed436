"""What a job's script leaves in its own process group."""


def left_behind(space, name, options="--save 0.2"):
    """Shell commands that leave a listener in the background, once it is ready."""
    log = f"{space}/{name}"
    return f"listener {log} {options} >/dev/null 2>&1 & until [ -s {log} ]; do sleep 0.05; done"
