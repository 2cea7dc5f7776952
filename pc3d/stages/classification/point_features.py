"""A fixed number of a tree's points, and the features of their shape and intensity.

Stored models hold a weight for each feature, so the features and their constants cannot change.
The small numbers that are added before a logarithm or a division keep the result finite.
"""

import numpy as np

from cuda_ops.kernel import serial

POINTS = 2048  # in the sample of each tree

_UNDERGROWTH_HEIGHT = 2  # metres above ground below which points are dropped
_UNDERGROWTH_SHARE = 0.2  # of a low tree's height, which then takes the place of those metres
_LEADER_DEPTH = 1  # metres below the top, in which points locate the apex
_LEADER_RADIUS = 0.8  # metres around the top, in which points locate the apex
_CENTRAL_SHARE = 0.55  # of a crown's half width, in which its top is sought
_BRANCH_GAP = 0.7  # metres; what hangs above a larger gap is a neighbour's branch
_DEPTH_QUANTILES = np.array([0.002, 0.005, 0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9])
_BAND_DEPTHS = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 9, 13, 19, np.inf], np.float32)  # metres
_CELL = 0.5  # metres, of the raster of a crown's surface
_RASTER_SIDE = 48  # cells; a wider crown wraps around
_OUTER_DEPTH = 0.25  # metres under the crown's surface, within which a point is on the outside
_INNER_DEPTHS = 0.15, 0.5, 1.5  # metres under the crown's surface, beyond which points are counted
_PAIR_WINDOW = 200  # the points below each point that may form a pair with it
_PAIR_DEPTHS = 1.5, 4.0  # metres below the top, which divide pairs into three bands
_PAIR_SQUARES = 0.04, 0.16, 0.64  # square metres: the limits of three classes of pair distance


def sample_tree(
    points: np.ndarray, height: float, rng: np.random.Generator | None = None
) -> np.ndarray:
    """Return (POINTS, 4) of a tree's x, y, z and intensity, from the apex down and relative to it.

    The order of the points makes no difference. With `rng`, each call gives another sample.
    """
    # One number that orders by depth, then x, then y sorts ten times faster than three keys.
    x, y, z = (points[:, axis] - points[:, axis].max() for axis in range(3))
    points = points.take(np.argsort(1e-5 * x + 1e-10 * y - z), axis=0)
    # Ground and undergrowth are dropped, because only some clouds include them.
    floor = points[0, 2] - height + min(_UNDERGROWTH_HEIGHT, _UNDERGROWTH_SHARE * height)
    points = points[: np.count_nonzero(points[:, 2] >= floor)]
    points = points[_find_top(points) :]
    count, steps = len(points), np.arange(POINTS) + (0.5 if rng is None else rng.random(POINTS))
    # More points come from the top, which differs most between species and is least hidden.
    indices = np.maximum((steps / POINTS) ** 2 * count, steps * min(count / POINTS, 1))
    top = points[0]
    leader = points[points[:, 2] > top[2] - _LEADER_DEPTH, :2]
    leader = leader[np.hypot(leader[:, 0] - top[0], leader[:, 1] - top[1]) < _LEADER_RADIUS]
    apex = np.append(leader.mean(0), [top[2], 0])
    return (points[indices.astype(int).clip(max=count - 1)] - apex).astype(np.float32)


def _find_top(points: np.ndarray) -> int:
    """Return the highest point near the middle that is not on a neighbour's overhanging branch."""
    x, y = points[:, 0].copy(), points[:, 1].copy()
    x, y = x - (x.min() + x.max()) / 2, y - (y.min() + y.max()) / 2
    squares, reach = x * x + y * y, _CENTRAL_SHARE * min(x.max(), y.max())
    central = np.flatnonzero(squares <= max(reach**2, squares.min()))
    top_twentieth = central[: len(central) // 20 + 1]
    gaps = np.flatnonzero(-np.diff(points[top_twentieth, 2]) > _BRANCH_GAP)
    return central[gaps[-1] + 1 if len(gaps) else 0]


def describe_trees(samples: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the shape features and the intensity features of (trees, POINTS, 4) samples.

    Intensities are ranks from 0 to 1. No feature depends on which way a tree faces.
    """
    under_surface = np.empty(samples.shape[:2], np.float32)
    _measure_under_surface(samples, np.empty((_RASTER_SIDE,) * 2, np.float32), under_surface)
    sums, scratch = np.zeros((len(samples), 3, 3, 7), "f4"), np.empty(_PAIR_WINDOW, np.float32)
    _sum_pairs(np.ascontiguousarray(samples.transpose(0, 2, 1)), scratch, sums)
    # Counts are padded, so that a class with few pairs gives mild values.
    counts = sums[..., 0]
    texture = sums[..., 1:] / (counts[..., None] + 20)
    closeness = np.log((counts + 5) / (counts.sum(2, keepdims=True) + 20))
    of_shape = [*_describe_profile(samples, heights, under_surface), closeness, texture[..., :3]]
    of_intensity = _describe_intensity(samples[..., 3], under_surface < _OUTER_DEPTH)
    return _concatenate(of_shape), _concatenate([*of_intensity, texture[..., 3:]])


def _concatenate(features: list[np.ndarray]) -> np.ndarray:
    return np.hstack([part.reshape(len(part), -1) for part in features], dtype=np.float32)


def _describe_profile(
    samples: np.ndarray, heights: np.ndarray, under_surface: np.ndarray
) -> list[np.ndarray]:
    depth, radius = -samples[..., 2], np.sqrt(samples[..., 0] ** 2 + samples[..., 1] ** 2)
    depth_quantiles = depth[:, (_DEPTH_QUANTILES * POINTS).astype(int)]
    bands = np.searchsorted(_BAND_DEPTHS, depth)
    share, width, spread = _band_statistics(bands, radius)
    east, north = (_band_statistics(bands, samples[..., axis])[1] for axis in (0, 1))
    halves = np.split(under_surface, 2, 1)
    return [
        np.log(heights),
        np.log(depth_quantiles + 0.1),
        np.sqrt(depth_quantiles[:, 5:] / heights[:, None]),  # the crown's length, from 25% down
        np.sqrt(share),
        np.log(width + 0.1),
        spread / (width + 0.1),
        (np.hypot(east, north) / (width + 0.1))[:, :7],  # how lopsided the top 4 m are
        np.log(_quantiles(radius, [0.5, 0.9]) + 0.1),
        *((half > limit).mean(1) for half in halves for limit in _INNER_DEPTHS),
    ]


def _describe_intensity(ranks: np.ndarray, is_outer: np.ndarray) -> list[np.ndarray]:
    _, means, deviations = _band_statistics(is_outer, ranks)
    features = [means[:, :2], deviations[:, :2]]
    for layer in np.split(ranks, [POINTS // 8, POINTS // 3, 2 * POINTS // 3], axis=1):
        centred, spread = layer - layer.mean(1, keepdims=True), layer.std(1)
        skew = (centred * centred * centred).mean(1) / (spread + 0.01) ** 3
        features += [_quantiles(layer, [0.1, 0.5, 0.9]), layer.mean(1), spread, skew]
    return features


def _quantiles(values: np.ndarray, shares: list[float]) -> np.ndarray:
    return np.sort(values)[:, (np.array(shares) * values.shape[1]).astype(int)]


def _band_statistics(bands: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each band's share of the points, mean and deviation. An empty band has the tree's."""
    shape = len(bands), len(_BAND_DEPTHS)
    slots = (bands + shape[1] * np.arange(shape[0])[:, None]).ravel()
    count, total, squares = (
        np.bincount(slots, power.ravel(), np.prod(shape)).reshape(shape) + power.mean(1)[:, None]
        for power in (np.ones_like(values), values, values * values)
    )
    mean = total / count
    return (count - 1) / POINTS, mean, np.sqrt(np.maximum(squares / count - mean * mean, 0))


@serial
def _measure_under_surface(samples: np.ndarray, surface: np.ndarray, depths: np.ndarray) -> None:
    """Write how far each point lies below the highest point of its cell, which comes before it."""
    for tree in range(len(samples)):
        for cell in range(_RASTER_SIDE * _RASTER_SIDE):
            surface[cell // _RASTER_SIDE, cell % _RASTER_SIDE] = -np.inf
        for i in range(samples.shape[1]):
            row = int(np.floor(samples[tree, i, 1] / _CELL)) % _RASTER_SIDE
            column = int(np.floor(samples[tree, i, 0] / _CELL)) % _RASTER_SIDE
            surface[row, column] = max(surface[row, column], samples[tree, i, 2])
            depths[tree, i] = surface[row, column] - samples[tree, i, 2]


@serial
def _sum_pairs(samples: np.ndarray, squares: np.ndarray, sums: np.ndarray) -> None:
    """Sum the slopes and intensities of pairs of close points, which show a tree's branches.

    `samples` is (trees, 4, POINTS), and `sums` is (trees, depth bands, distance classes, 7).
    """
    near, middle, far = _PAIR_SQUARES
    for tree in range(len(samples)):
        x, y, z, rank = samples[tree, 0], samples[tree, 1], samples[tree, 2], samples[tree, 3]
        for i in range(POINTS - 1):
            count = min(_PAIR_WINDOW, POINTS - 1 - i)
            for step in range(count):
                k = np.uint64(i + 1 + step)  # an unsigned index lets this loop be vectorised
                squares[step] = (x[k] - x[i]) ** 2 + (y[k] - y[i]) ** 2 + (z[k] - z[i]) ** 2
            band = (z[i] < -_PAIR_DEPTHS[0]) + (z[i] < -_PAIR_DEPTHS[1])
            per_radius = 1 / (np.hypot(x[i], y[i]) + 0.1)
            for step in range(count):
                square, j = squares[step], i + 1 + step
                if square > far or square == 0:
                    continue
                dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
                outward = (dx * (x[i] + dx / 2) + dy * (y[i] + dy / 2)) * per_radius
                row, per_square = sums[tree, band, (square > near) + (square > middle)], 1 / square
                row[0] += 1
                row[1] += outward * dz * per_square
                row[2] += dz * dz * per_square
                row[3] += outward * outward * per_square
                row[4] += abs(rank[i] - rank[j])
                row[5] += rank[i] + rank[j]
                row[6] += rank[i] - rank[j]
