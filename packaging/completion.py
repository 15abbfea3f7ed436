"""Completion for bash."""

from __future__ import annotations

import interface

_SCRIPT = """\
# bash completion for jobreaper

_jobreaper() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD - 1]}} offered=
    COMPREPLY=()
    case "${{COMP_WORDS[1]}} $before" in
    *' jobreaper' | *' '*/jobreaper) offered='--help --version {commands}' ;;
{cases}
    esac
    [[ $offered == files ]] && compopt -o default 2>/dev/null
    [[ $offered == files ]] || mapfile -t COMPREPLY < <(compgen -W "$offered" -- "$word")
    return 0
}}

complete -F _jobreaper jobreaper
"""


def for_bash() -> str:
    commands = list(interface.commands())
    cases = []
    for command in commands:
        words = ["--help"]
        for argument in command.arguments:
            choices = list(argument.choices or ())
            words += argument.option_strings or choices
            if argument.option_strings and argument.nargs != 0:
                offered = "files" if argument.metavar in ("FILE", "DIR") else " ".join(choices)
                pattern = " | ".join(f"'{command.name} {each}'" for each in argument.option_strings)
                cases.append(f"    {pattern}) offered='{offered}' ;;")
        cases.append(f"    '{command.name} '*) offered='{' '.join(words)}' ;;")
    return _SCRIPT.format(commands=" ".join(each.name for each in commands), cases="\n".join(cases))
