"""The node's files: real ones in a test's folder, with the owners that root would give them."""

import os
from os import fstat, lstat, scandir, stat
from types import SimpleNamespace

_UID_FIELD = 4
_open = os.open  # not the one whose descriptors `children.py` closes


class Disk:
    """A file is root's until `chown` gives it away, whoever runs the tests."""

    def __init__(self, top):
        self.top = top
        self._owners = {}
        self._kept_open = []

    def path(self, on_node):
        return self.top / on_node.lstrip("/")

    def folder(self, on_node, owner=0):
        path = self.path(on_node)
        path.mkdir(parents=True, exist_ok=True)
        if owner:
            self.chown(path, owner, -1)
        return path

    def users_folder(self, above, uid):
        """`above` is one of the library's state folders, and so already in the test's."""
        return self.folder(f"{os.path.relpath(above, self.top)}/{uid}", uid)

    def close(self):
        for descriptor in self._kept_open:
            os.close(descriptor)

    def chown(self, path, uid, gid, *, follow_symlinks=True):
        # While it is open, no later file can get its inode, and so its owner.
        self._kept_open.append(_open(path, os.O_PATH))
        self._owners[_identity(stat(path))] = uid

    def stat(self, path, **options):
        return self._with_owner(stat(path, **options))

    def lstat(self, path, **options):
        return self._with_owner(lstat(path, **options))

    def fstat(self, descriptor):
        return self._with_owner(fstat(descriptor))

    def scandir(self, path="."):
        with scandir(path) as entries:
            return _Listing([self._entry(each) for each in entries])

    def _entry(self, entry):
        same = ("name", "path", "is_dir", "is_file", "is_symlink")
        return _Entry(
            stat=lambda **options: self._with_owner(entry.stat(**options)),
            **{name: getattr(entry, name) for name in same},
        )

    def _with_owner(self, status):
        kind, (fields, more) = status.__reduce__()
        owner = self._owners.get(_identity(status), 0)
        return kind((*fields[:_UID_FIELD], owner, *fields[_UID_FIELD + 1 :]), more)


def _identity(status):
    return status.st_dev, status.st_ino


class _Entry(SimpleNamespace):
    def __fspath__(self):
        return self.path


class _Listing:
    def __init__(self, entries):
        self._entries = iter(entries)

    def __iter__(self):
        return self

    def __next__(self):
        return next(self._entries)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass
