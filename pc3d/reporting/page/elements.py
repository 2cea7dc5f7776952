"""HTML for the parts of the page that need no script. All text is escaped here.

An element with no content comes back as an empty string, so that it is left out of the page.
"""

from collections.abc import Iterable, Mapping, Sequence
from html import escape


def section(title: str, *parts: str, css_class: str = "") -> str:
    """Return a section with a heading. The `parts` are HTML."""
    body = "".join(parts)
    return body and f'<section class="{css_class}"><h2>{escape(title)}</h2>{body}</section>\n'


def columns(parts: Iterable[str], css_class: str = "columns") -> str:
    """Return HTML `parts`, set side by side."""
    body = "".join(parts)
    return body and f'<div class="{css_class}">{body}</div>'


def key_figures(values: Mapping[str, str]) -> str:
    """Return a row of cards, each with a large value above its label."""
    cards = [_tag("b", value) + _tag("span", label) for label, value in values.items() if value]
    return columns((f"<div>{card}</div>" for card in cards), "key-figures")


def paragraph(text: str, css_class: str = "muted") -> str:
    """Return a paragraph, by default in small grey type."""
    return f'<p class="{css_class}">{escape(text)}</p>'


def bullet_list(lines: Iterable[str]) -> str:
    """Return a list with a bullet for each line."""
    items = "".join(_tag("li", line) for line in lines)
    return items and f"<ul>{items}</ul>"


def definition_list(values: Mapping[str, str]) -> str:
    """Return a list of names and their values. Names with an empty value are left out."""
    pairs = [_tag("dt", name) + _tag("dd", value) for name, value in values.items() if value]
    items = "".join(f"<div>{pair}</div>" for pair in pairs)
    return items and f'<dl class="facts">{items}</dl>'


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table that scrolls if it is long."""
    head = f"<thead><tr>{''.join(_tag('th', heading) for heading in headings)}</tr></thead>"
    body = "".join(f"<tr>{''.join(_tag('td', cell) for cell in row)}</tr>" for row in rows)
    return body and f'<div class="table-box"><table>{head}<tbody>{body}</tbody></table></div>'


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"
