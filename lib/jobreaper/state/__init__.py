"""All that jobreaper keeps on disk besides records. Each kind has one module, and a format.

"State on disk" in docs/record.md lists the kinds. `formats` reads and checks those that are JSON.
"""

from __future__ import annotations

import os

from jobreaper import files

FOLDER = "/var/lib/jobreaper"  # for what must outlast a reboot
# Not in /etc/jobreaper, which sites copy from node to node or share.
WIRING_FOLDER = "/etc/jobreaper-wiring"  # for what must outlast the loss of /var too
USUAL_RUN_FOLDER = "/run/jobreaper"
MOVED_RUN_FOLDERS = f"{FOLDER}/run"


def find_run_folder() -> str:
    """For what lasts until the next boot. With /run read-only this moves it; see `moved_run`."""
    is_read_only = _is_read_only(USUAL_RUN_FOLDER)
    if not (is_read_only or os.path.exists(MOVED_RUN_FOLDERS)):
        return USUAL_RUN_FOLDER
    from jobreaper.kernel import proc
    from jobreaper.state import moved_run

    # Init must see it so too, or a unit with ProtectSystem would move it from under all others.
    is_needed = is_read_only and _is_read_only(proc.as_init_sees(USUAL_RUN_FOLDER))
    return moved_run.in_force(is_needed=is_needed) or USUAL_RUN_FOLDER


def _is_read_only(folder: str) -> bool:
    try:
        return bool(os.statvfs(folder).f_flag & os.ST_RDONLY)
    except OSError:
        return folder != "/" and _is_read_only(os.path.dirname(folder))


RUN_FOLDER = find_run_folder()
# Each name in it begins with the uid of a job's owner, and "_". Every end hook lists it.
HANDOVERS_FOLDER = f"{RUN_FOLDER}/handovers"


def write_in_run(path: str, content: bytes) -> None:
    """For a file below RUN_FOLDER without which a job would not be reaped."""
    try:
        files.replace(path, content)
    except OSError:
        from jobreaper.state import overflow

        overflow.write(path, content)
