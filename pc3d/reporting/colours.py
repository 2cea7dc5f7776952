"""The colours of trees, for the report and the viewer."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

# Each has a name, since the viewer's only legend is its title.
NAMED = {
    "green": "#2f9e5b",
    "orange": "#f08a24",
    "blue": "#3b82d6",
    "pink": "#e06aa8",
    "yellow": "#e9cf3a",
    "purple": "#8a5cc9",
    "cyan": "#3cc6d0",
    "red": "#d8402f",
    "brown": "#96613a",
    "lime": "#a5d34a",
    "white": "#e8e8e4",
    "grey": "#9aa0a3",
}
HEIGHTS = "#6a5acd", "#2f8fc0", "#35b58a", "#a5d85a", "#fbe94f"

_OWN = {
    "alive": "green",
    "dead_or_leafless": "orange",
    "unknown": "white",
    "canopy": "green",
    "understory": "yellow",
    "matched": "green",
    "missed": "red",
    "extra": "blue",
    "only_first": "red",
    "only_second": "blue",
    "split": "yellow",
    "merged": "purple",
}
_STEPS = 40


@dataclass(frozen=True)
class Colouring:
    codes: np.ndarray  # for each tree, a place in `colours`
    colours: list[str]
    keys: list[tuple[str, str, int]]  # label, name of its colour, trees
    top: float | None = None  # of a ramp from 0


def by_label(labels: pd.Series, own: Mapping[str, str] = _OWN) -> Colouring:
    """The commonest labels get a colour each, and the rest share one."""
    counts = labels.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    taken = {"white", "grey", *(own[label] for label in counts.index if label in own)}
    free = iter(name for name in NAMED if name not in taken)
    names = {label: own.get(label) or next(free, None) for label in counts.index}
    keys = [(label, name, int(counts[label])) for label, name in names.items() if name]
    rest = sum(int(counts[label]) for label, name in names.items() if not name)
    keys += [("others", "white", rest)] * bool(rest)
    keys += [("no label", "grey", int(labels.isna().sum()))] * bool(labels.isna().any())
    places = {label: [*NAMED].index(name or "white") for label, name in names.items()}
    codes = labels.map(places).astype(float).fillna([*NAMED].index("grey"))
    return Colouring(codes.to_numpy(np.uint8), [*NAMED.values()], keys)


def by_height(heights: pd.Series) -> Colouring:
    values = heights.to_numpy(float)
    known = np.isfinite(values)
    top = 5 * float(np.ceil(np.percentile(np.append(values[known], 1), 99.5).clip(1) / 5))
    codes = np.where(known, (values / top * _STEPS).clip(0, _STEPS - 1), _STEPS).astype(np.uint8)
    colours = ["#" + bytes(one).hex() for one in ramp(HEIGHTS, _STEPS)] + [NAMED["grey"]]
    blank = int((~known).sum())
    return Colouring(codes, colours, [("no height", "grey", blank)] * bool(blank), top)


def as_rgb(colours: list[str] | tuple[str, ...]) -> np.ndarray:
    return np.array([[*bytes.fromhex(one[1:])] for one in colours], np.uint8)


def ramp(stops: tuple[str, ...], steps: int) -> np.ndarray:
    """(steps, 3) bytes."""
    places = np.linspace(0, len(stops) - 1, steps)
    bands = [np.interp(places, range(len(stops)), band) for band in as_rgb(stops).T]
    return np.column_stack(bands).round().astype(np.uint8)
