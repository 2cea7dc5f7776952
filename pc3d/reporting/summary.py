"""The layout that all printed summaries share: labelled rows and tables of plain text."""

from collections.abc import Iterable, Mapping, Sequence

M2_PER_HECTARE = 10_000
MAX_FAILURES_SHOWN = 20  # run.json lists all of them
_LABEL_WIDTH = 9  # characters: the longest row label and a space


def format_rows(
    rows: Mapping[str, str], notes: Iterable[str] = (), failures: Sequence[str] = ()
) -> list[str]:
    """Return aligned lines for the rows that have text, then for the notes and the failures."""
    labelled = [*rows.items(), *(("Note", note) for note in notes)]
    labelled += [("Missing", failure) for failure in failures[:MAX_FAILURES_SHOWN]]
    return [
        f"{label if index == 0 else '':{_LABEL_WIDTH}}{line}"
        for label, text in labelled
        for index, line in enumerate(text.splitlines())
    ]


def format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Return a table's lines and a blank line. Only the first column is aligned to the left."""
    table = [headings, *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [
        "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for label, *cells in table
    ]
    return [*lines, ""]


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 tree" or "1,200 trees"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_label_counts(counts: Mapping[str, int]) -> str:
    """Return the count of each label, such as "22 fir, 8 oak". Counts of zero are left out."""
    return ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)


def format_hectares(area_m2: float) -> str:
    """Return an area in hectares, such as "0.68 ha"."""
    return f"{area_m2 / M2_PER_HECTARE:,.2f} ha"
