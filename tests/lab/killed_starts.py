"""For the tests of a start hook that is killed once, and of a full or read-only /run."""


def killed_once(space, when, function="start"):
    """An addition to lifecycle/job_start.py. `when` is "before" or "after" that function."""
    return f"""
def {function}(*arguments, whole={function}, **options):
    if os.path.exists("{space}/killed"):
        return whole(*arguments, **options)
    if {when == "after"}:
        whole(*arguments, **options)
    open("{space}/killed", "w").close()
    os.kill(os.getpid(), 9)
"""


def full_run_folder(lab, node):
    folder = "/run/jobreaper"
    mount = f"mkdir -p {folder} && mount -t tmpfs -o size=4k,mode=755 tmpfs {folder}"
    return lab.changed(
        node, f"{mount} && head -c 4096 /dev/zero >{folder}/x", f"umount -l {folder}"
    )


def read_only_run(lab, node):
    """The daemons keep what they have open there."""
    return lab.changed(
        node, "mount --rbind /run /run; mount -o remount,bind,ro /run", "umount -l /run"
    )
