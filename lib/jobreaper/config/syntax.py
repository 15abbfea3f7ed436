"""One policy file's YAML to checked values. Every error names the file and line."""

from __future__ import annotations

import os
import pkgutil
import re
import unicodedata
from collections.abc import Callable

import yaml

from jobreaper import units
from jobreaper.config import passwords
from jobreaper.config.policy import ENFORCE, OBSERVE, REAP, REPORT, Rule, Spare
from jobreaper.errors import PolicyError
from jobreaper.kernel import cpu_limit
from jobreaper.light_typing import Any
from jobreaper.model import NAME_LENGTH, ProgramStages, Stage

MAX_STAGES = 10
MAX_WAIT = 3600
MAX_SSH_TIMEOUT = 60
MIN_SPOOL_BYTES = 8192
MIN_UPTIME = 600
MAX_ITEMS = 1000
MAX_VALUES = 100_000
_PATTERN_SECONDS = 0.1
_ESCAPE_OR_SET = r"\\.|\[\^?]?(\[:[a-z]+:]|\\.|[^]\\])*]"
_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
_JOINERS = r"(?<=[^\0-\x7f])[\u200c\u200d]"  # they are part of some scripts' words, and of emoji
_UNSEEN = ("Zs", "Zl", "Zp", "Cf")  # Unicode's spaces, separators and format characters

Reader = Callable[[yaml.Node], Any]


class _Mistake(Exception):
    def __init__(self, node: yaml.Node, problem: str) -> None:
        super().__init__(f"{node.start_mark.line + 1}: {passwords.hidden(problem)}")


def parse(content: bytes, path: str) -> dict[str, Any]:
    """The settings that this file makes, by the names of `Policy`'s fields."""
    try:
        # Nodes keep their line and their text: no key is lost, and `015` is not octal.
        root = _compose(content, path)
        return {} if root is None else _settings(_within_limit(root), _TOP_KEYS)
    except _Mistake as mistake:
        raise PolicyError(f"{path}:{mistake}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, (error.context, error.problem)))
        if "'\\t'" in problem:
            problem = "YAML allows no tab here; use spaces"
        elif pasted := re.search(rb"(?m)^[^#\n]*\xc2\xa0", content):
            line = content.count(b"\n", 0, pasted.end()) + 1
            problem = "a no-break space, as from a web page; type a plain one"
        raise PolicyError(f"{path}:{line}: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise PolicyError(f"{path}:{line}: not plain UTF-8 text ({error.reason})") from None
    except RecursionError:
        raise PolicyError(f"{path}:1: nested too deeply") from None


def _compose(content: bytes, path: str) -> yaml.Node | None:
    loader = yaml.SafeLoader(content)
    try:
        return loader.get_single_node()
    except (ValueError, OverflowError):  # PyYAML lets these out, as for "\UFFFFFFFF"
        raise PolicyError(f"{path}:{loader.line + 1}: a number or escape is too large") from None


def _within_limit(root: yaml.Node) -> yaml.Node:
    """An alias is read anew wherever it stands, so a short file could hold billions of values."""
    nodes = [root]
    for node in nodes:
        if isinstance(node, yaml.MappingNode):
            nodes += (value for _, value in node.value)
        elif isinstance(node, yaml.SequenceNode):
            nodes += node.value
        if len(nodes) > MAX_VALUES:
            raise _Mistake(node, f"with its aliases, more than the limit of {MAX_VALUES} values")
    return root


def _is_empty(node: yaml.Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def _pairs(node: yaml.Node, fold: Callable[[str], str]) -> list[tuple[str, yaml.Node, yaml.Node]]:
    if _is_empty(node):
        return []
    if not isinstance(node, yaml.MappingNode):
        raise _Mistake(node, "expected lines of `key: value`, with a space after the colon")
    lines: dict[str, int] = {}
    pairs = []
    for key, value in _limited(node):
        name = fold(_text(key))
        if name in lines:
            raise _Mistake(key, f"{name!r} is repeated; it is on line {lines[name]} too")
        lines[name] = key.start_mark.line + 1
        pairs.append((name, key, value))
    return pairs


def _limited(node: yaml.Node) -> list[Any]:
    if len(node.value) > MAX_ITEMS:
        raise _Mistake(node, f"more than the limit of {MAX_ITEMS} entries")
    return list(node.value)


def _settings(node: yaml.Node, readers: dict[str, Reader]) -> dict[str, Any]:
    settings = {}
    for name, key, value in _pairs(node, str.lower):
        if name not in readers:
            raise _Mistake(key, f"unknown key {name!r}; the keys here are {', '.join(readers)}")
        try:
            settings[name] = readers[name](value)
        except ValueError as error:
            raise _Mistake(value, f"{name}: {error}") from None
    return settings


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
        raise _Mistake(node, "expected one value")
    if re.search("[\0\ud800-\udfff]", node.value):
        raise _Mistake(node, f"{node.value!r} has an escape that is no character")
    text = str(node.value).strip()
    # It looks right, and would run, match or name something else.
    plain = re.sub(_JOINERS, "", text)
    if unseen := [char for char in plain if unicodedata.category(char) in _UNSEEN and char != " "]:
        name = unicodedata.name(unseen[0], "control character").lower()
        raise _Mistake(node, f"{text!a} has an invisible character ({name}); retype it")
    return text


def _command(node: yaml.Node) -> str:
    """Within plain quotes, a message may have any punctuation."""
    unquoted = re.sub(r"""'[^']*'|"[^"]*\"""", "", _text(node))
    if re.search(r"(?<![^\s=])([\u2018\u201c\u201e]|[\u2010-\u2015\u2212]+\w)", unquoted):
        raise _Mistake(node, f"{_text(node)!a} has a curly quote or a long dash; retype it")
    return _text(node)


def _items(node: yaml.Node) -> list[yaml.Node]:
    if _is_empty(node):
        return []
    if not isinstance(node, yaml.SequenceNode):
        raise _Mistake(node, "expected a list: `[a, b]`, or lines that start with `- `")
    return _limited(node)


def _one_of(*choices: str) -> Reader:
    def read(node: yaml.Node) -> str:
        if (choice := _text(node).lower()) not in choices:
            raise ValueError(f"{_text(node)!r} is not one of {', '.join(choices)}")
        return choice

    return read


def _switch(node: yaml.Node) -> bool:
    return _one_of("true", "false", "yes", "no", "on", "off")(node) in ("true", "yes", "on")


def _path(node: yaml.Node) -> str:
    if not (path := _text(node)).startswith("/") or not path.isprintable():
        raise ValueError(f"{path!r} is not an absolute path")
    return os.path.normpath(path)


def _log(node: yaml.Node) -> str:
    return "syslog" if _text(node).lower() == "syslog" else _path(node)


def _archive(node: yaml.Node) -> str:
    if re.match(r"postgres(ql)?(\+psycopg2)?://", _text(node)):
        return _text(node)
    if not _text(node).startswith("/"):
        raise ValueError("expected an absolute path, or a URL that starts with postgresql://")
    return _path(node)


def _archive_age(node: yaml.Node) -> float:
    """`12m` is likelier meant as months than as the minutes that would empty the archive."""
    if (seconds := _with_unit(node)) < units.seconds("1d"):
        raise ValueError(f"{_text(node)!r} is under the least, 1d (m is minutes)")
    return seconds


def _wait(node: yaml.Node) -> float:
    if (seconds := units.seconds(_text(node), could_be_months=False)) > MAX_WAIT:
        raise ValueError(f"{_text(node)!r} is longer than the limit of {MAX_WAIT // 60}m")
    return seconds


def _timeout(node: yaml.Node) -> float:
    if not 1 <= (seconds := units.seconds(_text(node), could_be_months=False)) <= MAX_SSH_TIMEOUT:
        raise ValueError(f"{_text(node)!r} is not from 1s to {MAX_SSH_TIMEOUT}s")
    return seconds


def _program(node: yaml.Node) -> str:
    if re.search(r"[\s/,]", _text(node)):
        raise _Mistake(node, f"{_text(node)!r} is not one program's name, without its folder")
    return _as_typed(node)


def _devices(node: yaml.Node) -> tuple[str, ...]:
    for item in _items(node):
        if not _text(item).startswith("/"):
            raise _Mistake(item, f"{_text(item)!r} is not a path such as /dev/nvidia*")
    return tuple(map(_text, _items(node)))


def _stage(node: yaml.Node) -> Stage:
    readers: dict[str, Reader] = {
        "signal": lambda value: units.signal_name(_text(value)),
        "to": _one_of("launchers", "all"),
        "wait": _wait,
    }
    fields = {"to": "all", **_settings(node, readers)}
    if missing := [name for name in readers if name not in fields]:
        raise _Mistake(node, f"this stage needs {' and '.join(missing)}")
    return Stage(fields["signal"], fields["to"], float(fields["wait"]))


def _stages(node: yaml.Node) -> tuple[Stage, ...]:
    if len(_items(node)) > MAX_STAGES:
        raise ValueError(f"more than the limit of {MAX_STAGES}")
    stages = tuple(map(_stage, _items(node)))
    if not stages or stages[-1][:2] != ("KILL", "all"):
        raise ValueError("the last must be KILL to all, or a job could not be deleted")
    return stages


def _program_stages(node: yaml.Node) -> ProgramStages:
    """A program with nothing under its name takes back the stages of an earlier file."""
    programs: dict[str, tuple[Stage, ...]] = {}
    for name, key, value in _pairs(node, lambda name: name[:NAME_LENGTH]):
        _program(key)
        try:
            programs[name] = () if _is_empty(value) else _stages(value)
        except ValueError as error:
            raise _Mistake(value, f"the stages of {name}: {error}") from None
    return tuple(programs.items())


def _max_grace(node: yaml.Node) -> float:
    """A bare `10` is likelier meant as minutes than as the seconds that it would be."""
    if re.fullmatch(r"[\d.]+", _text(node)) and _wait(node):
        raise ValueError(f"{_text(node)!r} needs a unit, as in 90s or 10m")
    return _wait(node)


def _with_unit(node: yaml.Node) -> float:
    """A bare `30` here is likelier meant as days than as the seconds that it would be."""
    if re.fullmatch(r"[\d.]+", _text(node)):
        raise ValueError(f"{_text(node)!r} needs a unit, as in 30s, 30m, 12h or 30d")
    return units.seconds(_text(node))


def _size(node: yaml.Node) -> int:
    if (size := units.byte_count(_text(node))) < MIN_SPOOL_BYTES:
        raise ValueError(f"{_text(node)!r} is less than one record; give a unit, as in 500M")
    return size


def _count(node: yaml.Node) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", _text(node)):
        raise ValueError(f"{_text(node)!r} is not a whole number")
    return int(_text(node))


def _pattern(node: yaml.Node) -> str:
    try:
        pattern = re.compile(re.sub(_ESCAPE_OR_SET, _without_posix_classes, _command(node)))
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{_text(node)!r} is not a regular expression: {error}") from None
    try:
        fits_empty_line = cpu_limit.within(_PATTERN_SECONDS, lambda: pattern.search(""))
    except TimeoutError:
        raise ValueError(f"{_text(node)!r} takes too long even on an empty line") from None
    if fits_empty_line:
        raise ValueError(f"{_text(node)!r} would match every process")
    return pattern.pattern


def _without_posix_classes(found: re.Match[str]) -> str:
    """Admins know `[[:digit:]]` from grep, but Python would match its letters."""
    text = found[0][1:]
    for name, members in _POSIX_CLASSES.items():
        text = text.replace(f"[:{name}:]", members)
    return found[0][0] + text


def _rules(node: yaml.Node) -> dict[str, Rule | None]:
    """A rule with nothing under its name takes back that of an earlier file."""
    readers: dict[str, Reader] = {
        "program": _program,
        "command": _pattern,
        "max_age": _with_unit,
        "max_count": _count,
        "action": _one_of(REPORT, REAP),
        "in_jobs": _switch,
        "jobs_gone": _switch,
        "user_gone": _switch,
    }
    rules: dict[str, Rule | None] = {}
    for name, key, value in _pairs(node, str):
        if not re.fullmatch(r"[\w-]{1,40}", name, re.ASCII):
            raise _Mistake(key, f"{name!r} is not a rule's name: up to 40 letters, digits, - and _")
        if name.lower() in readers and isinstance(value, yaml.ScalarNode) and not _is_empty(value):
            problem = f"{name} belongs under a rule's name, as in `my-rule: {{{name}: ...}}`"
            raise _Mistake(key, problem)
        fields = _settings(value, readers)
        rules[name] = rule = Rule(name, **fields) if fields else None
        if rule and (problem := _fault_of(rule)):
            raise _Mistake(key, f"the rule {name!r} {problem}")
    return rules


def _fault_of(rule: Rule) -> str:
    if rule.user_gone:
        return "cannot have both user_gone and in_jobs" if rule.in_jobs else ""
    if not (rule.program or rule.command):
        return "needs program or command, or `user_gone: true`"
    if rule.max_age is None and rule.max_count is None and not rule.jobs_gone:
        return "needs max_age or max_count, or `jobs_gone: true`"
    return ""


def _as_typed(node: yaml.Node) -> str:
    """A name that is not what it looks like would match nothing, and so spare nothing."""
    if not (name := _text(node)).isprintable() or re.search("[\u2018-\u201f]", name):
        raise _Mistake(node, f"{name!a} has a curly quote or a control character; retype it")
    return name


def _name(node: yaml.Node) -> str:
    """Of a user, group, account or queue. A directory's group may have spaces in its name."""
    if re.search(r"[,*?]", name := _as_typed(node)):
        raise _Mistake(node, f"{name!r} is not one name; write several as [a, b], with no pattern")
    return name


def _word(node: yaml.Node) -> str:
    if " " in (name := _name(node)):
        raise _Mistake(node, f"{name!r} is not one name; write several as [a, b]")
    return name


def _queue(node: yaml.Node) -> str:
    if "@" in (name := _word(node)):
        raise _Mistake(node, f"{name!r} is not one queue's name, without host")
    return name


def _exact_program(node: yaml.Node) -> str:
    if re.search(r"[*?]", name := _as_typed(node)):
        raise _Mistake(node, f"{name!r} is not a program's name; `command` takes a pattern")
    return _program(node)


def _one_or_more(read: Reader) -> Reader:
    def read_all(node: yaml.Node) -> tuple[str, ...]:
        items = _items(node) if isinstance(node, yaml.SequenceNode) else [node]
        if not items:
            raise ValueError("the list is empty")
        return tuple(map(read, items))

    return read_all


def _spare(node: yaml.Node) -> dict[str, Spare | None]:
    """An entry with nothing under its name takes back that of an earlier file."""
    keys: dict[str, Reader] = {
        "user": _one_or_more(_word),
        "group": _one_or_more(_name),
        "account": _one_or_more(_name),
        "queue": _one_or_more(_queue),
        "program": _one_or_more(_exact_program),
        "command": _pattern,
    }
    readers = {**keys, "max_age": _with_unit}
    entries: dict[str, Spare | None] = {}
    for name, key, value in _pairs(node, str):
        if not re.fullmatch(r"[\w-]{1,40}", name, re.ASCII):
            problem = f"{name!r} is not an entry's name: up to 40 letters, digits, - and _"
            raise _Mistake(key, problem)
        if name.lower() in readers and not isinstance(value, yaml.MappingNode):
            problem = f"{name} belongs under an entry's name, as in `licences: {{{name}: ...}}`"
            raise _Mistake(key, problem)
        fields = _settings(value, readers)
        if fields and fields.keys().isdisjoint(keys):
            raise _Mistake(key, f"the entry {name!r} needs one of {', '.join(keys)}")
        if fields and not fields.get("max_age"):
            raise _Mistake(key, f"the entry {name!r} needs a max_age above 0, such as 12h")
        entries[name] = Spare(name, **fields) if fields else None
    return entries


def _or_none(read: Reader, nothing: Any) -> Reader:
    return lambda node: nothing if _is_empty(node) else read(node)


def _at_least_one(node: yaml.Node) -> int:
    if not (count := _count(node)):
        raise ValueError("it must be 1 or more")
    return count


def _uptime(node: yaml.Node) -> float:
    if (seconds := _with_unit(node)) < MIN_UPTIME:
        raise ValueError(f"{_text(node)!r} is under the least, {MIN_UPTIME // 60}m (m is minutes)")
    return seconds


def _scheduler_names() -> list[str]:
    """By their folders, as the adapters depend on the policy and cannot be imported from here."""
    folder = os.path.join(os.path.dirname(os.path.dirname(__file__)), "schedulers")
    return [each.name for each in pkgutil.iter_modules([folder]) if each.ispkg]


def _reboot(node: yaml.Node) -> dict[str, Any]:
    readers: dict[str, Reader] = {
        **dict.fromkeys(("command", "cleanup", "health_check"), _or_none(_command, "")),
        "nodes": _or_none(_text, ""),
        **dict.fromkeys(("max_out", "max_failures"), _at_least_one),
        **dict.fromkeys(("return_within", "healthy_within"), _with_unit),
        "max_uptime": _or_none(_uptime, 0.0),
        "stuck": _one_of("ignore", "drain", "reboot"),
        "scheduler": _or_none(_one_of(*_scheduler_names()), ""),
    }
    return _settings(node, readers)


def _queues(node: yaml.Node) -> dict[str, dict[str, Any]]:
    queues = {}
    for name, key, value in _pairs(node, str):
        if re.search(r"[\s@*,]", _as_typed(key)):
            raise _Mistake(key, f"{name!r} is not one queue's name, without host or pattern")
        queues[name] = _settings(value, _QUEUE_KEYS)
    return queues


_QUEUE_KEYS: dict[str, Reader] = {
    "mode": _one_of(ENFORCE, OBSERVE),
    "stages": _stages,
    "program_stages": _program_stages,
    "max_grace": _or_none(_max_grace, 0.0),
    "launchers": lambda node: tuple(map(_program, _items(node))),
    "owner_report": _switch,
    "other_nodes": _switch,
    "ssh_timeout": _timeout,
    "scratch": _or_none(_path, ""),
    "scratch_tmpdir": _switch,
    "remove_ipc": _switch,
    "remove_tmp": _switch,
    "reap_system_jobs": _switch,
}
_TOP_KEYS: dict[str, Reader] = {
    **_QUEUE_KEYS,
    "spool": _path,
    "log": _log,
    "expire_after": _with_unit,
    "spool_limit": _size,
    "archive": _archive,
    "archive_expire_after": _archive_age,
    "devices": _devices,
    "signal_witness": _switch,
    "metrics_file": _or_none(_path, ""),
    "rules": _rules,
    "spare": _spare,
    "reboot": _reboot,
    "queues": _queues,
}
