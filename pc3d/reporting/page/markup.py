"""The parts of the page that need no script. All text is escaped here."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape


def section(title: str, *parts: str, style: str = "") -> str:
    """`parts` are markup. With none, there is no section."""
    if not any(parts):
        return ""
    return f'<section class="{style}"><h2>{escape(title)}</h2>{"".join(parts)}</section>\n'


def figures(values: Mapping[str, str]) -> str:
    cards = (
        f"<div><b>{escape(value)}</b><span>{escape(label)}</span></div>"
        for label, value in values.items()
        if value
    )
    return f'<div class="figures">{"".join(cards)}</div>\n'


def paragraph(text: str, style: str = "aside") -> str:
    return text and f'<p class="{style}">{escape(text)}</p>'


def sentences(lines: Iterable[str]) -> str:
    items = "".join(f"<li>{escape(one)}</li>" for one in lines)
    return items and f"<ul>{items}</ul>"


def facts(values: Mapping[str, str]) -> str:
    items = "".join(
        f"<div><dt>{escape(name)}</dt><dd>{escape(value)}</dd></div>"
        for name, value in values.items()
        if value
    )
    return items and f'<dl class="facts">{items}</dl>'


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def cells(tag: str, texts: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(one)}</{tag}>" for one in texts) + "</tr>"

    body = "".join(cells("td", row) for row in rows)
    head = f"<thead>{cells('th', headings)}</thead>"
    return body and f'<div class="sheet"><table>{head}<tbody>{body}</tbody></table></div>'


def side_by_side(*parts: str, style: str = "row") -> str:
    return f'<div class="{style}">{"".join(parts)}</div>' if any(parts) else ""
