"""All that jobreaper keeps on disk besides records. Each kind has one module, and a format.

"State on disk" in docs/record.md lists the kinds. `formats` reads and checks those that are JSON.
"""

from jobreaper import files

FOLDER = "/var/lib/jobreaper"  # for what must outlast a reboot
# Not in /etc/jobreaper, which sites copy from node to node or share.
WIRING_FOLDER = "/etc/jobreaper-wiring"  # for what must outlast the loss of /var too
RUN_FOLDER = "/run/jobreaper"
# Each name in it begins with the uid of a job's owner, and "_". Every end hook lists it.
HANDOVERS_FOLDER = f"{RUN_FOLDER}/handovers"


def write_in_run(path: str, content: bytes) -> None:
    """For a file below RUN_FOLDER without which a job would not be reaped."""
    try:
        files.replace(path, content)
    except OSError:
        from jobreaper.state import overflow

        overflow.write(path, content)
