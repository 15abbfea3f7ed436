"""`writable_by_others` along chains of links. Case E10."""

import os

import pytest

from jobreaper import files


def chain(node, middle_folder):
    """/etc/first -> MIDDLE/second -> /spool"""
    first, second = node.disk.folder("/etc") / "first", middle_folder / "second"
    second.symlink_to(os.path.relpath(node.disk.folder("/spool"), middle_folder))
    first.symlink_to(second)
    return str(first)


def test_a_chain_of_roots_links_is_sound(node):
    assert files.writable_by_others(chain(node, node.disk.folder("/opt"))) is None


def test_a_link_halfway_in_a_users_folder_is_found(node):
    hers = node.disk.folder("/home/ben", owner=1002)
    assert files.writable_by_others(chain(node, hers)) == str(hers)


def test_a_sticky_folder_may_lie_on_the_way_but_not_at_its_end(node):
    sticky = node.disk.folder("/tmp")
    sticky.chmod(0o1777)
    assert files.writable_by_others(chain(node, sticky)) is None
    assert files.writable_by_others(str(sticky)) == str(sticky)
    assert files.writable_by_others(str(sticky), may_be_sticky=True) is None


def test_a_loop_of_links_is_an_error(node):
    (loop := node.disk.folder("/etc") / "loop").symlink_to("loop")
    with pytest.raises(OSError, match="too many levels"):
        files.writable_by_others(str(loop))
