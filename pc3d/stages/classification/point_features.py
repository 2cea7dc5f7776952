"""A tree's points as a classifier takes them: a fixed number, and measures of their shape."""

import numpy as np

from cuda_ops.kernel import serial

POINTS = 2048

_SHARES = np.array([0.002, 0.005, 0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9])
_DEPTHS = np.array(
    [0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 9, 13, 19, np.inf], np.float32
)  # metres below the top
_CELL, _SIDE = 0.5, 48  # of the raster of a crown's surface
_WINDOW = 200  # points below each that may be its neighbours


def sample_tree(
    points: np.ndarray, height: float, rng: np.random.Generator | None = None
) -> np.ndarray:
    """(POINTS, 4) from (n, 4) x, y, z and intensity: about the top, and from it downwards.

    The order of the points has no say. With `rng`, each call gives another sample.
    """
    # By depth, then x, then y; as one number, that sorts ten times faster.
    x, y, z = (points[:, axis] - points[:, axis].max() for axis in range(3))
    points = points.take(np.argsort(1e-5 * x + 1e-10 * y - z), axis=0)
    # Ground and undergrowth are in some clouds and not in others.
    points = points[
        : np.count_nonzero(points[:, 2] >= points[0, 2] - height + min(2, 0.2 * height))
    ]
    points = points[_find_top(points) :]
    steps = np.arange(POINTS) + (0.5 if rng is None else rng.random(POINTS))
    # More from the top, which differs most between species and is least hidden.
    count = len(points)
    places = np.maximum((steps / POINTS) ** 2 * count, steps * min(count / POINTS, 1))
    leader = points[points[:, 2] > points[0, 2] - 1, :2]
    leader = leader[np.hypot(*(leader - points[0, :2]).T) < 0.8]
    apex = np.append(leader.mean(0), [points[0, 2], 0])
    return (points[places.astype(int).clip(max=count - 1)] - apex).astype(np.float32)


def _find_top(points: np.ndarray) -> int:
    """The highest point near the middle that is not a neighbour's branch, hanging over a gap."""
    x, y = (one - (one.min() + one.max()) / 2 for one in (points[:, 0].copy(), points[:, 1].copy()))
    out = x * x + y * y
    central = np.flatnonzero(out <= max((0.55 * min(x.max(), y.max())) ** 2, out.min()))
    gaps = np.flatnonzero(-np.diff(points[central[: len(central) // 20 + 1], 2]) > 0.7)
    return central[gaps[-1] + 1 if len(gaps) else 0]


def describe(samples: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(m, k) measures of the shapes, and of the intensities, of (m, POINTS, 4) samples.

    Intensities are ranks from 0 to 1. No measure depends on which way a tree faces.
    """
    under = np.empty(samples.shape[:2], np.float32)
    _measure_under(samples, np.empty((_SIDE, _SIDE), np.float32), under)
    pairs = np.zeros((len(samples), 3, 3, 7), np.float32)
    _add_pairs(
        np.ascontiguousarray(samples.transpose(0, 2, 1)), np.empty(_WINDOW, np.float32), pairs
    )
    counts = pairs[..., 0]
    texture = pairs[..., 1:] / (counts[..., None] + 20)
    closeness = np.log((counts + 5) / (counts.sum(2, keepdims=True) + 20))
    of_shape = [*_outline(samples, heights, under), closeness, texture[..., :3]]
    of_intensity = [*_brightness(samples[..., 3], under < 0.25), texture[..., 3:]]
    return _side_by_side(of_shape), _side_by_side(of_intensity)


def _side_by_side(parts: list[np.ndarray]) -> np.ndarray:
    return np.hstack([one.reshape(len(one), -1) for one in parts], dtype=np.float32)


def _outline(samples: np.ndarray, heights: np.ndarray, under: np.ndarray) -> list[np.ndarray]:
    depth, radius = -samples[..., 2], np.sqrt(samples[..., 0] ** 2 + samples[..., 1] ** 2)
    depths, bands = depth[:, (_SHARES * POINTS).astype(int)], np.searchsorted(_DEPTHS, depth)
    share, width, spread = _by_band(bands, radius)
    east, north = (_by_band(bands, samples[..., axis])[1] for axis in (0, 1))
    return [
        np.log(heights),
        np.log(depths + 0.1),
        np.sqrt(depths[:, 5:] / heights[:, None]),
        np.sqrt(share),
        np.log(width + 0.1),
        spread / (width + 0.1),
        (np.hypot(east, north) / (width + 0.1))[:, :7],
        np.log(_quantiles(radius, [0.5, 0.9]) + 0.1),
        *((part > limit).mean(1) for part in np.split(under, 2, 1) for limit in (0.15, 0.5, 1.5)),
    ]


def _brightness(ranks: np.ndarray, outer: np.ndarray) -> list[np.ndarray]:
    measures = [one[:, :2] for one in _by_band(outer, ranks)[1:]]
    for part in np.split(ranks, [POINTS // 8, POINTS // 3, 2 * POINTS // 3], axis=1):
        off, spread = part - part.mean(1, keepdims=True), part.std(1)
        skew = (off * off * off).mean(1) / (spread + 0.01) ** 3
        measures += [_quantiles(part, [0.1, 0.5, 0.9]), part.mean(1), spread, skew]
    return measures


def _quantiles(values: np.ndarray, shares: list[float]) -> np.ndarray:
    return np.sort(values)[:, (np.array(shares) * values.shape[1]).astype(int)]


def _by_band(bands: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each band's share of the points, mean and deviation. An empty one has the tree's own."""
    slots = (bands + len(_DEPTHS) * np.arange(len(bands))[:, None]).ravel()
    count, first, second = (
        np.bincount(slots, one.ravel(), len(bands) * len(_DEPTHS)).reshape(len(bands), -1)
        + one.mean(1, keepdims=True)
        for one in (np.ones_like(values), values, values * values)
    )
    mean = first / count
    return (count - 1) / POINTS, mean, np.sqrt(np.maximum(second / count - mean * mean, 0))


@serial
def _measure_under(samples: np.ndarray, surface: np.ndarray, under: np.ndarray) -> None:
    """How far each point lies below the highest of its cell, which comes before it."""
    for tree in range(len(samples)):
        for cell in range(_SIDE * _SIDE):
            surface[cell // _SIDE, cell % _SIDE] = -np.inf
        for i in range(samples.shape[1]):
            row = int(np.floor(samples[tree, i, 1] / _CELL)) % _SIDE
            column = int(np.floor(samples[tree, i, 0] / _CELL)) % _SIDE
            surface[row, column] = max(surface[row, column], samples[tree, i, 2])
            under[tree, i] = surface[row, column] - samples[tree, i, 2]


@serial
def _add_pairs(samples: np.ndarray, squares: np.ndarray, sums: np.ndarray) -> None:
    """Over pairs of close points, by depth and by distance: how branches slope, and how bright.

    `samples` are (m, 4, POINTS).
    """
    for tree in range(len(samples)):
        x, y, z, rank = samples[tree, 0], samples[tree, 1], samples[tree, 2], samples[tree, 3]
        for i in range(POINTS - 1):
            count = min(_WINDOW, POINTS - 1 - i)
            for step in range(count):
                k = np.uint64(i + 1 + step)  # known to be positive, it lets this be vectorised
                squares[step] = (x[k] - x[i]) ** 2 + (y[k] - y[i]) ** 2 + (z[k] - z[i]) ** 2
            band, per_radius = (z[i] < -1.5) + (z[i] < -4), 1 / (np.hypot(x[i], y[i]) + 0.1)
            for step in range(count):
                square, j = squares[step], i + 1 + step
                if square > 0.64 or square == 0:
                    continue
                dx, dy, up = x[j] - x[i], y[j] - y[i], z[j] - z[i]
                out = (dx * (x[i] + dx / 2) + dy * (y[i] + dy / 2)) * per_radius
                into, share = sums[tree, band, (square > 0.04) + (square > 0.16)], 1 / square
                into[0] += 1
                into[1] += out * up * share
                into[2] += up * up * share
                into[3] += out * out * share
                into[4] += abs(rank[i] - rank[j])
                into[5] += rank[i] + rank[j]
                into[6] += rank[i] - rank[j]
