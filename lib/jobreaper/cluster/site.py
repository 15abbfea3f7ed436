"""The site's own set-up of ClusterShell: clush.conf, groups.conf and topology.conf."""

from __future__ import annotations

import configparser
import glob
import os
import re
import shlex
import sys
from contextlib import suppress

from ClusterShell.Defaults import config_paths
from ClusterShell.NodeSet import ILLEGAL_GROUP_CHARS, NodeSet, set_std_group_resolver
from ClusterShell.NodeUtils import GroupResolverConfig
from ClusterShell.Propagation import PropagationTreeRouter, RouteResolvingError
from ClusterShell.Topology import TopologyError, TopologyParser

from jobreaper import files
from jobreaper.cluster import node_sets
from jobreaper.errors import UsageError
from jobreaper.kernel import proc
from jobreaper.light_typing import Any, NamedTuple

MAX_MIB = 4  # of each file
MAX_TIMEOUT = 86400
USUAL_FANOUT = 64  # as `clush` has it


class Site(NamedTuple):
    """A number that the site has not set is 0."""

    ssh_path: str = "ssh"
    ssh_user: str = ""
    ssh_options: str = ""
    fanout: int = 0
    connect_timeout: float = 0.0
    command_timeout: float = 0.0
    topology: Any = None  # the gateways below this host


class Router(PropagationTreeRouter):  # type: ignore[misc]
    def next_hop(self, destination: NodeSet) -> Any:
        """Calls a node directly if its gateways are down. ClusterShell would end every call."""
        try:
            return super().next_hop(destination)
        except RouteResolvingError:
            return destination


def read() -> Site:
    paths = _paths("clush.conf")
    parser = configparser.ConfigParser()
    parser.add_section("Main")
    main = parser["Main"]
    try:
        parser.read(paths, encoding="utf-8-sig")
        for folder in shlex.split(main.get("confdir", "")):
            drop_ins = f"{folder.replace('$CFGDIR', os.path.dirname(paths[-1]))}/*.conf"
            parser.read(map(_trusted, sorted(glob.glob(drop_ins))), encoding="utf-8-sig")
        return Site(
            shlex.join(shlex.split(main.get("ssh_path") or "ssh")),
            main.get("ssh_user", "") if os.geteuid() == 0 else "",  # a user asks with her rights
            shlex.join(shlex.split(main.get("ssh_options", ""))),
            max(0, main.getint("fanout", 0)),
            _seconds(main, "connect_timeout"),
            _seconds(main, "command_timeout"),
            _topology(),
        )
    except (configparser.Error, ValueError) as error:
        raise _mistake(paths[-1], error) from None


def _seconds(section: configparser.SectionProxy, key: str) -> float:
    if not (seconds := section.getfloat(key, 0.0)) <= MAX_TIMEOUT:
        raise ValueError(f"{key} is longer than the limit of {MAX_TIMEOUT} s")
    return max(0.0, seconds)


def _mistake(path: str, error: Exception) -> UsageError:
    return UsageError(f"{path}: {' '.join(str(error).split())}")


class _Groups(GroupResolverConfig):  # type: ignore[misc]
    def group_nodes(self, group: str, namespace: str | None = None) -> list[str]:
        node_sets.check_size(found := list(super().group_nodes(group, namespace)))
        return found

    def all_nodes(self, namespace: str | None = None) -> list[str]:
        node_sets.check_size(found := list(super().all_nodes(namespace)))
        return found


def use_groups() -> None:
    set_std_group_resolver(_Groups(_paths("groups.conf"), ILLEGAL_GROUP_CHARS))


def _topology() -> Any:
    if not (paths := _paths("topology.conf")):
        return None
    use_groups()
    try:
        text = os.fsdecode(files.read_whole(paths[-1], MAX_MIB))
        lines = re.sub(r"(?m)^\s*[#;].*", "", text)
        if remark := re.search(r"""(?m)^.*[#;"'].*""", lines):
            raise ValueError(f"{remark[0]!r}: a quote or comment would be read as a node's name")
        node_sets.check_size(re.split(r"[:=\n]", lines))
        routes = TopologyParser(paths[-1])
    except (TopologyError, *node_sets.ERRORS) as error:
        raise _mistake(paths[-1], error) from None
    try:
        return routes.tree(proc.node_name().partition(".")[0])
    except TopologyError:
        return None  # sites put one file on every host, and no route begins at this one


def _paths(name: str) -> list[str]:
    """Those that `clush` reads, the strongest last. The sample that pip brings comes first."""
    sample = os.path.join(sys.prefix, "etc/clustershell", name)
    paths = sorted(config_paths(name), key=lambda path: path != sample)
    return [path if path == sample else _trusted(path) for path in paths if os.path.isfile(path)]


def _trusted(path: str) -> str:
    """These files name commands to run, and under sudo a user's variables may lead to hers."""
    if os.geteuid() == 0 and (weak := files.writable_by_others(path)):
        raise UsageError(f"{path}: refused, as others than root can write to {weak}")
    with suppress(PermissionError):  # ClusterShell passes over it
        try:
            content = files.read_whole(path, MAX_MIB)
        except files.Refused as error:
            raise UsageError(str(error)) from None
        if pasted := re.search(rb"(?m)^[^#;\n]*\xc2\xa0", content):
            line = content.count(b"\n", 0, pasted.end()) + 1
            raise UsageError(f"{path}:{line}: a no-break space; type a plain one")
    return path
