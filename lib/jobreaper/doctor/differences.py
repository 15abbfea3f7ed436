"""The nodes that differ from most of those examined, in policy, release or wiring."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping

from jobreaper import config
from jobreaper.config.policy import Policy
from jobreaper.light_typing import Any
from jobreaper.schedulers.base import Finding

_LONGEST_VALUE = 60


def comparable(policy: Policy) -> dict[str, Any]:
    """The settings in force, however its files are written. Some are for an admin host only."""
    settings = _plain(policy._replace(queues=(), rules=(), spare=()))
    # The archive's URL may also hold a password.
    del settings["reboot"], settings["archive"], settings["archive_expire_after"]
    del settings["is_broken"]
    rules = {rule.name: rule for rule in policy.rules}
    settings["spare"] = _plain({entry.name: entry for entry in policy.spare})
    return {**settings, "rules": _plain(rules), "queues": _plain(dict(policy.queues))}


def among(reports: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, Finding]]:
    """Each finding with its node. Only the policy is a fault: a rollout passes through the rest."""
    if len(reports) < 2:
        return
    yield from _of_policies(reports)
    versions = {node: report["version"] for node, report in reports.items()}
    usual, odd = _most_and_rest(versions)
    for node in odd:
        problem = f"this is release {versions[node]}, but {versions[usual[0]]} is on {_some(usual)}"
        mend = f"clush -b -w {node} -w {usual[0]} jobreaper --version  # and upgrade the older"
        yield node, Finding("release-differs", problem, mend, is_fault=False)
    usual, odd = _most_and_rest({node: report["wired"] for node, report in reports.items()})
    for node in odd:
        problem = f"the wiring differs from that of {_some(usual)}"
        mend = f"jobreaper doctor -w {usual[0]}  # its `wired` line tells what to install"
        yield node, Finding("wiring-differs", problem, mend, is_fault=False)


def _of_policies(reports: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, Finding]]:
    def compare(node: str, other: str) -> str:
        return f"clush --diff -w {node} -w {other} 'grep -r \"^[^#]\" {config.FOLDER}'"

    for node in (node for node, report in reports.items() if "policy" not in report):
        problem = "this release does not tell its policy, so that was not compared"
        other = next(each for each in reports if each != node)
        yield node, Finding("unexamined", problem, compare(node, other), is_fault=False)
    # A broken policy has been reported. A setting that one release lacks is no difference.
    told = {node: report["policy"] for node, report in reports.items() if report.get("policy")}
    if not told:
        return
    keys = sorted(set.intersection(*map(set, told.values())))
    usual, odd = _most_and_rest({node: [each[k] for k in keys] for node, each in told.items()})
    for node in odd:
        here, there = told[node], told[usual[0]]
        what = "; ".join(_tell(k, here[k], there[k]) for k in keys if here[k] != there[k])
        problem = f"the policy differs from that of {_some(usual)}: {what}"
        yield node, Finding("policy-differs", problem, compare(node, usual[0]))


def _most_and_rest(values: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """Of two groups of one size, that with the node that was named first counts as most."""
    by_text = defaultdict(list)
    for node, value in values.items():
        by_text[json.dumps(value, sort_keys=True)].append(node)
    most = max(by_text.values(), key=len)
    return most, [node for node in values if values[node] != values[most[0]]]


def _some(names: list[str]) -> str:
    return names[0] + f" and {len(names) - 1} more" * (len(names) > 1)


def _tell(key: str, here: Any, there: Any) -> str:
    told = f"is {json.dumps(here)}, not {json.dumps(there)}"
    return f"{key} {told}" if len(told) <= _LONGEST_VALUE else key


def _plain(value: Any) -> Any:
    """As JSON would give it back, but with the names of a named tuple's fields."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, (tuple, list)):
        items = [_plain(each) for each in value]
        fields = getattr(value, "_fields", None)
        return dict(zip(fields, items)) if fields else items
    return value
