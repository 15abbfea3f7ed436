"""Find the policy's files, check who can write them, and merge them."""

from __future__ import annotations

import os
import stat

from jobreaper.config import cache
from jobreaper.config.policy import OBSERVE, Policy
from jobreaper.errors import PolicyError
from jobreaper.files import writable_by_others

FOLDER = "/etc/jobreaper"
MAIN_FILE = f"{FOLDER}/jobreaper.yaml"
MAX_BYTES = 128 * 1024
MAX_BYTES_IN_ALL = 1 << 20
MAX_FILES = 1000
_MERGED_BY_NAME = ("rules", "spare")


def load(main_file: str | None = None) -> Policy:
    """The defaults, then the main file, then `conf.d/*.yaml` beside it in name order."""
    policy = Policy()
    is_roots_own = not main_file and os.geteuid() == 0
    try:
        for path, content in _contents(main_file).items():
            changes = cache.parse(content, path, remember=is_roots_own)
            queues = dict(policy.queues)
            for queue, settings in changes.pop("queues", {}).items():
                queues[queue] = {**queues.get(queue, {}), **settings}
            for key in _MERGED_BY_NAME:
                earlier = {each.name: each for each in getattr(policy, key)}
                changes[key] = tuple(filter(None, {**earlier, **changes.get(key, {})}.values()))
            programs = dict((*policy.program_stages, *changes.get("program_stages", ())))
            changes["program_stages"] = tuple(each for each in programs.items() if each[1])
            changes["reboot"] = policy.reboot._replace(**changes.get("reboot", {}))
            policy = policy._replace(**changes, queues=tuple(queues.items()))
    except OSError as error:
        raise PolicyError(f"{error.filename}: {error.strerror}") from None
    return policy


def load_for_hook() -> tuple[Policy, str]:
    """The policy and its fault, if any. With a broken one a hook only observes."""
    try:
        return load(), ""
    except PolicyError as error:
        return Policy(mode=OBSERVE, is_broken=True), str(error)


def policy_files(main_file: str | None) -> list[str]:
    main = os.path.abspath(main_file or MAIN_FILE)
    files = [main] if main_file or _exists(main) else []
    drop_ins = os.path.join(os.path.dirname(main), "conf.d")
    if _exists(drop_ins):
        names = sorted(name for name in os.listdir(drop_ins) if not name.startswith("."))
        for name in names:
            path = os.path.join(drop_ins, name)
            if name.endswith(".yaml"):
                files.append(path)
            elif name.lower().endswith((".yml", ".yaml")):
                # It may say "observe": to pass over it in silence would kill.
                raise PolicyError(f"{path}: only *.yaml is read; rename this file")
    return files


def _contents(main_file: str | None) -> dict[str, bytes]:
    """All are read before any is parsed, which is slow."""
    contents, size = {}, 0
    for path in policy_files(main_file):
        if main_file or _exists(path):  # it may have been removed since it was listed
            contents[path] = _read(path)
            size += len(contents[path])
        if size > MAX_BYTES_IN_ALL or len(contents) > MAX_FILES:
            limit = f"{MAX_FILES} files and {MAX_BYTES_IN_ALL >> 20} MiB in all"
            raise PolicyError(f"{path}: with this file the policy is past its limit of {limit}")
    return contents


def _exists(path: str) -> bool:
    """Unlike `os.path.lexists`, does not take a closed folder for an empty one."""
    try:
        os.lstat(path)
    except FileNotFoundError:
        return False
    return True


def _read(path: str) -> bytes:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise PolicyError(f"{path}: not a regular file")
    if os.geteuid() == 0 and (weak := writable_by_others(path)):
        raise PolicyError(
            f"{path}: refused, as others than root can write to {weak}"
            f" (mend with: chown root {weak}; chmod go-w {weak})"
        )
    with open(path, "rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise PolicyError(f"{path}: larger than the limit of {MAX_BYTES // 1024} KiB")
    return content
