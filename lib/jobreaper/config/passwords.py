"""The password that the archive's URL may hold, and how it is kept out of messages."""

from __future__ import annotations

import re

_PLACES = (
    r"(\b(?:ssl)?password\s*=).*()",
    r"(:/+[^:/\s]*:).*(@)",  # to the last "@", as its writer may have forgotten to escape one
    r"(://[^:/@\s\[]*:)(?!\d*(?:[/?,]|$))[^@]*()$",  # no port: the "@" may have been left out
)


def hidden(text: str) -> str:
    for place in _PLACES:
        text = re.sub(place, r"\1***\2", text, flags=re.DOTALL | re.IGNORECASE)
    return text
