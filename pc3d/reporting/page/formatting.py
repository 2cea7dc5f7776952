"""Column names, numbers, paths and settings as text for the page.

A report is made to be sent to other people, so it names files but never their folders.
"""

import re
from collections.abc import Iterator
from typing import Any

from pc3d.reporting.page import elements

_TITLES = {"tree_id": "Tree", "plot_id": "Plot", "reference_number": "Reference"}
_TITLES |= {name: name for name in ("x", "y", "xmin", "ymin", "xmax", "ymax")}
_UNITS = {
    "_m2_per_ha": " (m²/ha)",
    "_t_per_ha": " (t/ha)",
    "_per_ha": " (per ha)",
    "_m2": " (m²)",
    "_m3": " (m³)",
    "_m": " (m)",
    "_cm": " (cm)",
    "_kg": " (kg)",
    "_ha": " (ha)",
}
_ACRONYMS = re.compile(r"\b(dbh|gcc|exg|ngrdi|chm|dtm|iou)\b", re.I)
_LABELS = {
    "dead_or_leafless": "dead or leafless",
    "only_first": "only in first",
    "only_second": "only in second",
}
# These settings say how the machine was used, and change nothing in the results.
_HIDDEN = "output", "outputs", "overwrite", "scheduler", "workers", "memory", "chips", "crs"
# The folders of a path that starts with a slash, "C:", "~", "." or "..".
_FOLDERS = re.compile(r"(?<![^\s(\"'])(?:[A-Za-z]:|~|\.{1,2})?[\\/](?:[^\s\\/]*[\\/])+")


def column_title(column: str) -> str:
    """Return the heading of a column, such as "Crown area (m²)" for `crown_area_m2`."""
    suffix = next(filter(column.endswith, _UNITS), "")
    words = column.removesuffix(suffix).replace("_", " ").capitalize()
    title = _ACRONYMS.sub(lambda match: match[0].upper(), words) + _UNITS.get(suffix, "")
    return _TITLES.get(column, title)


def label_text(label: str) -> str:
    """Return a label that pc3d gives in plain words. Any other label stays as it is."""
    return _LABELS.get(label, label)


def format_number(value: float | None, spec: str = ",") -> str:
    """Return a number with a true minus sign, or an empty string for None and NaN."""
    return "" if value is None or value != value else format(value, spec).replace("-", "−")


def file_name(path: str) -> str:
    """Return the last part of a path from any operating system."""
    return re.split(r"[\\/]", path.rstrip("\\/"))[-1]


def input_name(paths: str | list[str] | None) -> str:
    """Return a short name for an input, which can be one file, several files or an array."""
    names = [file_name(paths)] if isinstance(paths, str) else list(map(file_name, paths or []))
    if not names or names[0] in ("", ".", ".."):
        return "Point cloud"
    return f"{names[0]} and {len(names) - 1:,} more" if len(names) > 1 else names[0]


def strip_folders(sentences: list[str], records: Any) -> list[str]:
    """Return the sentences with each path cut down to its file name.

    A pattern cannot find a path that holds spaces, so all strings in `records` are tried first.
    """
    paths = {text for text in _strings_in(records) if re.search(r"[\\/].", text)}
    for path in sorted(paths, key=len, reverse=True):
        sentences = [sentence.replace(path, file_name(path)) for sentence in sentences]
    return [_FOLDERS.sub("", sentence) for sentence in sentences]


def settings_section(settings: dict[str, Any]) -> str:
    """Return the section that lists the settings of a job."""
    return elements.section("Settings", elements.definition_list(dict(_setting_texts(settings))))


def _setting_texts(settings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _setting_texts(value)
        elif name not in _HIDDEN and value not in (None, []):
            items = value if isinstance(value, list) else [value]
            yield column_title(name), ", ".join(file_name(str(item)) for item in items)


def _strings_in(record: Any) -> Iterator[str]:
    if isinstance(record, str):
        yield record
    elif isinstance(record, dict | list):
        for item in record.values() if isinstance(record, dict) else record:
            yield from _strings_in(item)
