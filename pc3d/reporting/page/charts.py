"""Histograms and scatter plots as SVG, which prints sharply."""

from collections.abc import Mapping
from html import escape
from typing import Any

import numpy as np

from pc3d.reporting.page.wording import number

_WIDTH, _LEFT, _RIGHT, _TOP, _FOOT = 360, 52, 14, 24, 40
_ACROSS = _WIDTH - _LEFT - _RIGHT


def histogram(title: str, series: Mapping[str, Any]) -> str:
    """A second series is drawn as a line over the bars of the first."""
    known = {name: _finite(values) for name, values in series.items()}
    if not len(every := np.concatenate([*known.values()])):
        return ""
    step = _round_step(every.max() / 30)
    edges = np.arange(int(every.max() / step) + 2) * step
    counts = [np.histogram(values, edges)[0] for values in known.values()]
    height, most = 160, max(1.05 * max(one.max() for one in counts), 4)
    x = _LEFT + edges / edges[-1] * _ACROSS
    first, *others = (_TOP + height * (1 - one / most) for one in counts)
    marks = [
        f'<rect x="{left + 0.5:.1f}" y="{top:.1f}" width="{x[1] - x[0] - 1:.1f}" '
        f'height="{_TOP + height - top:.1f}"><title>{low:g} to {low + step:g}: {count:,}</title>'
        "</rect>"
        for left, top, low, count in zip(x, first, edges, counts[0], strict=False)
    ]
    for tops in others:
        steps = "".join(f"V{top:.1f}H{right:.1f}" for top, right in zip(tops, x[1:], strict=True))
        marks.append(f'<path class="second" d="M{_LEFT} {_TOP + height}{steps}"/>')
    keys = "".join(
        f'<tspan class="key{at}" dx="12">{"■━"[at]} {escape(name)}</tspan>'
        for at, name in enumerate(known)
    )
    note = keys if others else f"median {np.median(every):.1f}"
    return _chart(title, "".join(marks), note, (title, edges[-1]), ("Trees", most), height)


def scatter(title: str, first: Any, second: Any, names: tuple[str, str], note: str = "") -> str:
    pairs = np.column_stack([first, second]).astype(float)
    if not len(pairs := pairs[np.isfinite(pairs).all(1)].clip(0)):
        return ""
    end, grain = max(1.04 * pairs.max(), 1), 1 if len(pairs) < 3000 else 2
    places = np.rint(pairs / end * _ACROSS / grain).astype(int) * grain
    cells, counts = np.unique(places @ [1000, 1], return_counts=True)
    marks = f'<path class="equal" d="M{_LEFT} {_TOP + _ACROSS}l{_ACROSS} -{_ACROSS}"/>'
    # Dots that coincide are drawn once, and darker.
    shades = np.ceil(3 * np.log1p(counts) / np.log1p(counts.max())).astype(int)
    for shade in np.unique(shades):
        spots = zip(*np.divmod(cells[shades == shade], 1000), strict=True)
        dots = "".join(f"M{_LEFT + x} {_TOP + _ACROSS - y}h0" for x, y in spots)
        size, opacity = (4, 0.2 * shade + 0.15) if grain == 1 else (2.4, shade**2 / 9)
        marks += f'<path class="dots" stroke-width="{size}" opacity="{opacity:.2f}" d="{dots}"/>'
    return _chart(title, marks, escape(note), (names[0], end), (names[1], end), _ACROSS)


def _chart(
    title: str, marks: str, note: str, across: tuple[str, float], up: tuple[str, float], height: int
) -> str:
    """Each axis is its name and its end. `marks` and `note` are markup."""
    floor, axes = _TOP + height, []
    for tick in _ticks(up[1]):
        y = floor - tick / up[1] * height
        axes.append(f'<path class="grid" d="M{_LEFT} {y:.1f}h{_ACROSS}"/>')
        axes.append(_text(_LEFT - 5, y + 4, "end", number(tick, ",g")))
    for tick in _ticks(across[1]):
        x = _LEFT + tick / across[1] * _ACROSS
        axes.append(_text(x, floor + 15, "middle", number(tick, ",g")))
    if across[0] != title:
        axes.append(_text(_LEFT + _ACROSS / 2, floor + 33, "middle", escape(across[0])))
    upright = _text(-_TOP - height / 2, 9, "middle", escape(up[0]))
    axes += [f'<g transform="rotate(-90)">{upright}</g>', _text(_WIDTH - _RIGHT, 14, "end", note)]
    return (
        f'<figure><figcaption>{escape(title)}</figcaption><svg role="img" aria-label='
        f'"{escape(title)}" viewBox="0 0 {_WIDTH} {floor + _FOOT}">{"".join(axes)}{marks}</svg>'
        "</figure>"
    )


def _text(x: float, y: float, anchor: str, markup: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{markup}</text>'


def _ticks(end: float) -> np.ndarray:
    return np.arange(0, end * 1.001, _round_step(end / 6))


def _round_step(least: float) -> float:
    power = 10 ** np.floor(np.log10(least := max(least, 0.01)))
    return float(next(one * power for one in (1, 2, 5, 10) if one * power >= least))


def _finite(values: Any) -> np.ndarray:
    values = np.asarray(values, float)
    return values[np.isfinite(values)].clip(0)
