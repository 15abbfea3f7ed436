"""The password that the archive's URL may hold, and how it is kept out of messages."""

from __future__ import annotations

import re

# Up to the last "@", as a password may hold one that its writer forgot to escape.
_BEFORE_HOST = re.compile(r"(:/+[^:/\s]*:).*@", re.DOTALL)
_AS_PARAMETER = re.compile(r"(password\s*=).*", re.DOTALL | re.IGNORECASE)


def hidden(text: str) -> str:
    return _AS_PARAMETER.sub(r"\1***", _BEFORE_HOST.sub(r"\1***@", text))
