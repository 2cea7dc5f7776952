"""Colour ramps, and the colours of trees in the report and the 3D view."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # `segment` draws its preview without importing pandas
    import pandas as pd

# Each colour has a name, because the only legend of the 3D view is the title of its window.
PALETTE = {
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
HEIGHT_RAMP = "#6a5acd", "#2f8fc0", "#35b58a", "#a5d85a", "#fbe94f"
_HEIGHT_CLASSES = 40  # colours that are taken from the ramp
# The labels that pc3d itself gives have the same colours in every report.
_FIXED_COLOURS = {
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


@dataclass(frozen=True)
class ColourScheme:
    """A colour for each tree, and the legend that explains the colours."""

    indices: np.ndarray  # into `colours`, one for each tree
    colours: list[str]
    legend: list[tuple[str, str, int]]  # a label, the name of its colour and its number of trees
    max_height: float | None = None  # metres at the top of the ramp, if the colours show height


def colour_by_label(labels: "pd.Series") -> ColourScheme:
    """Give each of the commonest labels its own colour. The other labels share white."""
    counts = labels.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    reserved = {"white", "grey", *map(_FIXED_COLOURS.get, counts.index)}
    free = (name for name in PALETTE if name not in reserved)
    names = {label: _FIXED_COLOURS.get(label) or next(free, None) for label in counts.index}
    legend = [(label, name, int(counts[label])) for label, name in names.items() if name]
    if others := sum(int(counts[label]) for label, name in names.items() if not name):
        legend.append(("others", "white", others))
    if labels.hasnans:
        legend.append(("no label", "grey", int(labels.isna().sum())))
    index_of = {label: list(PALETTE).index(name or "white") for label, name in names.items()}
    indices = labels.map(index_of).astype(float).fillna(list(PALETTE).index("grey"))
    return ColourScheme(indices.to_numpy(np.uint8), list(PALETTE.values()), legend)


def colour_by_height(heights: np.ndarray) -> ColourScheme:
    """Colour trees along the height ramp. Trees without a height are grey."""
    known = np.isfinite(heights)
    max_height = ramp_limit(heights[known])
    classes = (heights / max_height * _HEIGHT_CLASSES).clip(0, _HEIGHT_CLASSES - 1)
    indices = np.where(known, classes, _HEIGHT_CLASSES).astype(np.uint8)
    ramp = sample_ramp(HEIGHT_RAMP, _HEIGHT_CLASSES).round().astype(np.uint8)
    colours = [f"#{bytes(rgb).hex()}" for rgb in ramp] + [PALETTE["grey"]]
    legend = [] if known.all() else [("no height", "grey", int((~known).sum()))]
    return ColourScheme(indices, colours, legend, max_height)


def ramp_limit(metres: np.ndarray, percentile: float = 99.5, step: int = 5) -> int:
    """Return where a colour ramp should end: a high percentile, rounded up to a whole `step`."""
    return step * int(np.ceil(np.percentile(np.append(metres, 1), percentile).clip(1) / step))


def to_rgb(colours: Sequence[str]) -> np.ndarray:
    """Return colours such as "#2f9e5b" as an (n, 3) array of bytes."""
    return np.array([list(bytes.fromhex(colour[1:])) for colour in colours], np.uint8)


def sample_ramp(stops: Sequence[str], count: int) -> np.ndarray:
    """Return `count` evenly spaced colours along a ramp, as (count, 3) floats from 0 to 255."""
    positions, knots = np.linspace(0, len(stops) - 1, count), range(len(stops))
    return np.column_stack([np.interp(positions, knots, band) for band in to_rgb(stops).T])
