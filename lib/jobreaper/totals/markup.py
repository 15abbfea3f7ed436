"""HTML and SVG in which text stays text: all that `tag` did not make itself is escaped."""

from __future__ import annotations

import html

from jobreaper.report import text


class Markup(str):
    pass


def tag(name: str, /, *children: str, **attributes: object) -> Markup:
    """`class_` is written `class`, and `text_anchor` is `text-anchor`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    inside = "".join(each if isinstance(each, Markup) else _escaped(each) for each in children)
    # Mail servers break lines that are very long.
    return Markup(f"<{name}{written}>{inside}</{name}\n>")


def _escaped(value: object) -> str:
    words = f"{value:.1f}" if isinstance(value, float) else str(value)
    return html.escape(text.escaped(words)).encode("ascii", "xmlcharrefreplace").decode()
