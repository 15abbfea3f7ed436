"""The man pages, made from the commands' help and from the commented default policy."""

from __future__ import annotations

import argparse
from itertools import takewhile
from pathlib import Path

import interface

from jobreaper import __version__

_PAGES = Path(__file__).resolve().parent / "man"


def of_command() -> str:
    lines = []
    for name, parser, arguments in interface.commands():
        usage = " ".join(parser.format_usage().split()[1:]).replace(" [-h]", "")
        lines += [f".SS {name}", _literal(usage), ".PP", _literal(parser.description or "")]
        for argument in arguments:
            if argument.help:
                lines += [".TP", f"\\fB{_literal(_title(argument))}\\fR", _literal(argument.help)]
        example = (parser.epilog or "").splitlines()[-1].strip()
        lines += [".PP", "Example:", ".EX", _literal(example), ".EE"]
    return _page("jobreaper.8", lines)


def of_policy(defaults: str) -> str:
    """Each paragraph of that file but the first is a comment and then its keys."""
    lines = []
    for paragraph in defaults.strip().split("\n\n")[1:]:
        rows = paragraph.splitlines()
        comment = list(takewhile(lambda row: row.startswith("#"), rows))
        setting = rows[len(comment) :]
        keys = (row.partition(":")[0] for row in setting if row[0].isalpha())
        lines.append(f".SS {_literal(', '.join(keys))}")
        for row in comment:
            is_table = row.startswith("#   ")
            lines += [".nf", _literal(row[2:]), ".fi"] if is_table else [_literal(row[2:])]
        lines += [".PP", ".EX", *map(_literal, setting), ".EE"]
    return _page("jobreaper.yaml.5", lines)


def _title(argument: argparse.Action) -> str:
    value = str(argument.metavar or "|".join(argument.choices or ()) or argument.dest.upper())
    return f"{', '.join(argument.option_strings)} {value * (argument.nargs != 0)}".strip()


def _literal(text: str) -> str:
    marks = {"\\": "\\e", "-": "\\-", "'": "\\(aq", "`": "\\(ga", "~": "\\(ti", "^": "\\(ha"}
    return "\\&" + text.translate(str.maketrans(marks))


def _page(name: str, body: list[str]) -> str:
    template = (_PAGES / f"{name}.in").read_text()
    return template.replace("@VERSION@", __version__).replace("@BODY@", "\n".join(body))
