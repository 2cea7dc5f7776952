"""Names, numbers and settings as the page words them, with nothing of the user's folders."""

import re
from collections.abc import Iterator
from typing import Any

_TITLES = {
    "tree_id": "Tree",
    "plot_id": "Plot",
    "reference_number": "Reference",
    **{name: name for name in ("x", "y", "xmin", "ymin", "xmax", "ymax")},
}
_UNITS = {
    "_m2_per_ha": "m²/ha",
    "_t_per_ha": "t/ha",
    "_per_ha": "per ha",
    "_m2": "m²",
    "_m3": "m³",
    "_m": "m",
    "_cm": "cm",
    "_kg": "kg",
    "_ha": "ha",
}
_CAPITALS = re.compile(r"\b(dbh|gcc|exg|ngrdi|chm|dtm|iou)\b", re.I)
# They say how the machine was used, and change nothing in the results.
_UNSHOWN = "output", "outputs", "overwrite", "scheduler", "workers", "memory", "chips", "crs"
_FOLDERS = re.compile(r"(?<![^\s(\"'])(?:[A-Za-z]:|~|\.{1,2})?[\\/](?:[^\s\\/]*[\\/])+")


def title_of(column: str) -> str:
    """`crown_area_m2` is "Crown area (m²)"."""
    if column in _TITLES:
        return _TITLES[column]
    ending = next((one for one in _UNITS if column.endswith(one)), "")
    words = column.removesuffix(ending).replace("_", " ").capitalize()
    return _CAPITALS.sub(lambda word: word[0].upper(), words) + (ending and f" ({_UNITS[ending]})")


def label_of(code: str) -> str:
    """Only pc3d's own labels are reworded."""
    known = {
        "dead_or_leafless": "dead or leafless",
        "only_first": "only in first",
        "only_second": "only in second",
    }
    return known.get(code, code)


def number(value: float | None, form: str = ",") -> str:
    return "" if value is None or value != value else format(value, form).replace("-", "−")


def file_name(path: str) -> str:
    return re.split(r"[\\/]", path.rstrip("\\/"))[-1]


def name_of(given: str | list[str] | None) -> str:
    """Of an input, which may be several files or none."""
    names = [file_name(one) for one in ([given] if isinstance(given, str) else given or [])]
    if not names or names[0] in ("", ".", ".."):
        return "Point cloud"
    return names[0] + f" and {len(names) - 1:,} more" * (len(names) > 1)


def without_folders(sentences: list[str], *records: Any) -> list[str]:
    """`records` name the paths that may come up, which can hold spaces."""
    paths = {one for one in _strings([*records]) if re.search(r"[\\/].", one)}
    for path in sorted(paths, key=len, reverse=True):
        sentences = [one.replace(path, file_name(path)) for one in sentences]
    return [_FOLDERS.sub("", one) for one in sentences]


def settings_of(settings: dict[str, Any]) -> dict[str, str]:
    shown: dict[str, str] = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            shown |= settings_of(value)
        elif name not in _UNSHOWN and value not in (None, []):
            values = value if isinstance(value, list) else [value]
            shown[title_of(name)] = ", ".join(file_name(str(one)) for one in values)
    return shown


def _strings(record: Any) -> Iterator[str]:
    if isinstance(record, str):
        yield record
    elif isinstance(record, dict | list):
        for one in record.values() if isinstance(record, dict) else record:
            yield from _strings(one)
