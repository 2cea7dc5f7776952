"""Histograms and scatter plots, drawn as SVG so that they print sharply."""

from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from pc3d.io.records import ErrorRecord
from pc3d.reporting.page import elements
from pc3d.reporting.page.formatting import column_title

SIZES = "height_m", "crown_diameter_m"  # the columns that every report has a histogram of
# Lengths are in SVG units, which the page scales.
_WIDTH = 360
_LEFT = 52  # from the edge of the chart to the y axis
_TOP = 24  # leaves room for a note above the plot
_PLOT_WIDTH = 294
_HISTOGRAM_HEIGHT = 160
_MAX_BINS = 30
_MAX_TICKS = 6
_DENSE_SCATTER = 3000  # points from which a scatter plot has smaller dots on a coarser grid


def size_section(tables: Mapping[str, pd.DataFrame], columns: Iterable[str]) -> str:
    """Return the section with a histogram of each column, for one or two named tables of trees."""
    histograms = (
        _histogram(column_title(column), {name: table[column] for name, table in tables.items()})
        for column in columns
        if all(column in table for table in tables.values())
    )
    return elements.section("Tree sizes", elements.columns(histograms))


def _histogram(title: str, series: Mapping[str, pd.Series]) -> str:
    """Return a histogram of one or two named series. The second is a line over the bars."""
    samples = [values.to_numpy(float) for values in series.values()]
    samples = [values[np.isfinite(values)].clip(0) for values in samples]
    if not len(pooled := np.concatenate(samples)):
        return ""
    step = _round_step(pooled.max() / _MAX_BINS)
    edges = np.arange(int(pooled.max() / step) + 2) * step
    counts = np.array([np.histogram(values, edges)[0] for values in samples])
    max_count = max(1.05 * counts.max(), 4)  # a little headroom, and no fractions on the axis
    x, bottom = _LEFT + edges / edges[-1] * _PLOT_WIDTH, _TOP + _HISTOGRAM_HEIGHT
    tops = bottom - _HISTOGRAM_HEIGHT * counts / max_count
    marks = "".join(
        f'<rect x="{left + 0.5:.1f}" y="{top:.1f}" width="{x[1] - x[0] - 1:.1f}" '
        f'height="{bottom - top:.1f}"><title>{low:g} to {low + step:g}: {count:,}</title></rect>'
        for left, top, low, count in zip(x, tops[0], edges, counts[0], strict=False)
    )
    note = f"median {np.median(pooled):.1f}"
    if len(series) > 1:
        line = "".join(f"V{y:.1f}H{right:.1f}" for y, right in zip(tops[1], x[1:], strict=True))
        marks += f'<path class="second-series" d="M{_LEFT} {bottom}{line}"/>'
        first, second = map(escape, series)
        note = f'<tspan class="bars-key">■ {first}</tspan>'
        note += f'<tspan class="line-key" dx="12">━ {second}</tspan>'
    return _figure(title, marks, note, ("", "Trees"), (edges[-1], max_count), _HISTOGRAM_HEIGHT)


def error_plots(table: pd.DataFrame, errors: Mapping[str, Any], axes: dict[str, str]) -> list[str]:
    """Return a scatter plot of paired trees for each measurement that has an entry in `errors`.

    `axes` maps the label of the x axis, and then of the y axis, to the prefix of its columns.
    """
    x_prefix, y_prefix = axes.values()
    return [
        _scatter(column_title(name), table[[x_prefix + name, y_prefix + name]], axes, error)
        for name, error in errors.items()
        if error
    ]


def _scatter(title: str, xy: pd.DataFrame, labels: Iterable[str], error: ErrorRecord) -> str:
    """Return a square scatter plot with a 1:1 line, under a note of the bias and RMSE."""
    pairs = xy.to_numpy(float)
    if not len(pairs := pairs[np.isfinite(pairs).all(1)].clip(0)):
        return ""
    limit, bottom = max(1.04 * pairs.max(), 1), _TOP + _PLOT_WIDTH
    grid, css_class = (1, "dots") if len(pairs) < _DENSE_SCATTER else (2, "dots dense")
    # Dots that coincide are drawn once, in one of three shades that darken with their number.
    snapped = np.rint(pairs / limit * _PLOT_WIDTH / grid).astype(int) * grid
    cells, counts = np.unique(snapped @ [_WIDTH, 1], return_counts=True)
    shades = np.ceil(3 * np.log1p(counts) / np.log1p(counts.max())).astype(int)
    marks = f'<path class="one-to-one" d="M{_LEFT} {bottom}l{_PLOT_WIDTH} -{_PLOT_WIDTH}"/>'
    for shade in np.unique(shades):
        positions = (divmod(cell, _WIDTH) for cell in cells[shades == shade].tolist())
        dots = "".join(f"M{_LEFT + right} {bottom - up}h0" for right, up in positions)
        marks += f'<path class="{css_class} shade-{shade}" d="{dots}"/>'
    note = f"bias {error['bias']:+.2f}, RMSE {error['rmse']:.2f}"
    if error.get("r2") is not None:
        note += f", R² {error['r2']:.2f}"
    return _figure(title, marks, note.replace("-", "−"), labels, (limit, limit), _PLOT_WIDTH)


def _figure(
    title: str, marks: str, note: str, labels: Iterable[str], limits: tuple[Any, Any], height: int
) -> str:
    """Add axes and a caption to the SVG `marks` and `note`. Labels and limits are for x and y."""
    (x_label, y_label), (x_limit, y_limit), bottom = map(escape, labels), limits, _TOP + height
    svg = _text(_LEFT + _PLOT_WIDTH, _TOP - 10, note, "end")
    for tick in _ticks(y_limit):
        y = bottom - tick / y_limit * height
        svg += f'<path class="grid" d="M{_LEFT} {y:.1f}h{_PLOT_WIDTH}"/>'
        svg += _text(_LEFT - 5, y + 4, f"{tick:,g}", "end")
    for tick in _ticks(x_limit):
        svg += _text(_LEFT + tick / x_limit * _PLOT_WIDTH, bottom + 15, f"{tick:,g}")
    svg += _text(_LEFT + _PLOT_WIDTH / 2, bottom + 33, x_label)
    svg += f'<g transform="rotate(-90)">{_text(-_TOP - height / 2, 9, y_label)}</g>'
    return (
        f'<figure><figcaption>{escape(title)}</figcaption><svg role="img" aria-label='
        f'"{escape(title)}" viewBox="0 0 {_WIDTH} {bottom + 40}">{svg}{marks}</svg></figure>'
    )


def _text(x: float, y: float, content: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{content}</text>'


def _ticks(limit: float) -> np.ndarray:
    return np.arange(0, limit * 1.001, _round_step(limit / _MAX_TICKS))


def _round_step(minimum: float) -> float:
    """Return the smallest of 0.01, 0.02, 0.05, 0.1 and so on that is at least `minimum`."""
    power = 10 ** np.floor(np.log10(max(minimum, 0.01)))
    return float(next(factor * power for factor in (1, 2, 5, 10) if factor * power >= minimum))
