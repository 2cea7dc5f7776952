"""Which trees of one survey are which of the other."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import shapely

from pc3d.evaluation.field_stems import TOLERANCE, TOLERANCE_SLOPE, pair_greedily
from pc3d.parallel import count_cores

MATCHED, ONLY_FIRST, ONLY_SECOND, SPLIT, MERGED = OUTCOMES = (
    "matched",
    "only_first",
    "only_second",
    "split",
    "merged",
)

_WITHIN = 0.5  # of a crown that must lie in another for it to be a part of that
_PART = 0.2  # of the whole crown, that a part must fill
_SAME = 0.6  # the overlap over union at which two crowns are one, whatever else is near
_RISE = 3, 0.3  # metres, or the share of its height, by which a tree may differ


def pair_trees(
    first: pd.DataFrame, second: pd.DataFrame, crowns: tuple[np.ndarray, np.ndarray]
) -> pd.DataFrame:
    """A row for each pair or lone tree: `outcome`, `group`, and `first` and `second`, or -1.

    All is in metres. A split or merged tree has a row for each of its parts.
    """
    a, b = shapely.STRtree(crowns[1]).query(crowns[0], "intersects")
    ours, theirs = (
        one[["x", "y", "height_m"]].to_numpy()[at] for one, at in ((first, a), (second, b))
    )
    height = np.nan_to_num(np.fmax(ours[:, 2], theirs[:, 2]), nan=20)
    rise = np.nan_to_num(abs(ours[:, 2] - theirs[:, 2])) / np.maximum(_RISE[0], _RISE[1] * height)
    apart = np.hypot(*(ours - theirs).T[:2]) / (TOLERANCE + TOLERANCE_SLOPE * height)
    areas = shapely.area(crowns[0])[a], shapely.area(crowns[1])[b]
    # Most neighbours only touch, and need no intersection.
    boxes = shapely.bounds(crowns[0])[a], shapely.bounds(crowns[1])[b]
    most = (np.minimum(*boxes)[:, 2:] - np.maximum(*boxes)[:, :2]).prod(1)
    worth, shared = (most > 0.35 * np.minimum(*areas)) | (apart < 1), np.zeros(len(a))
    # Nor do crowns that are plainly one: with the same top, box and area.
    widest = (np.maximum(*boxes)[:, 2:] - np.minimum(*boxes)[:, :2]).prod(1)
    plain = (apart < 0.2) & (most > 0.8 * widest) & (np.minimum(*areas) > 0.8 * np.maximum(*areas))
    shared[plain], worth = np.minimum(*areas)[plain], worth & ~plain
    shared[worth] = _shared_areas(crowns[0][a[worth]], crowns[1][b[worth]])
    overlap = shared / (np.add(*areas) - shared)

    alike = (rise < 1) & (apart < 1) & (shared > 0.3 * np.minimum(*areas))
    # A camera drapes a small tree in its neighbour's rim, which makes it metres too tall.
    alike |= (rise < 1.5) & (overlap > 0.3)
    cost = 0.3 * apart + 0.3 * rise - overlap
    partner = pair_greedily(a[alike], b[alike], cost[alike], len(first))
    paired = partner[a] == b
    taken = np.isin(np.arange(len(first)), a[paired]), np.isin(np.arange(len(second)), b[paired])

    # A crown that has no partner, but fills much of a loosely matched one, is a part of it.
    seen = (first["layer"].to_numpy()[a] == "canopy") & (second["layer"].to_numpy()[b] == "canopy")
    outcome = np.where(paired, MATCHED, "").astype(object)
    group = np.where(paired, a, -1)
    for name, whole, part, side in (SPLIT, a, b, 0), (MERGED, b, a, 1):
        loose = np.full(len(taken[side]), -1)
        main = np.flatnonzero((outcome == MATCHED) & (overlap < _SAME))
        loose[whole[main]] = main
        inside = (shared > _WITHIN * areas[1 - side]) & (shared > _PART * areas[side])
        parts = np.flatnonzero(
            seen & inside & (rise < 1.5) & ~taken[1 - side][part] & (loose[whole] >= 0)
        )
        parts = parts[np.unique(part[parts], return_index=True)[1]]
        outcome[parts] = outcome[loose[whole[parts]]] = name
        group[parts], taken[1 - side][part[parts]] = group[loose[whole[parts]]], True

    listed, lone = outcome != "", [np.flatnonzero(~one) for one in taken]
    return pd.concat(
        [
            pd.DataFrame({"outcome": outcome, "group": group, "first": a, "second": b})[listed],
            pd.DataFrame({"outcome": ONLY_FIRST, "group": lone[0], "first": lone[0], "second": -1}),
            pd.DataFrame(
                {
                    "outcome": ONLY_SECOND,
                    "group": len(first) + lone[1],
                    "first": -1,
                    "second": lone[1],
                }
            ),
        ]
    ).sort_values(["group", "first", "second"], ignore_index=True)


def _shared_areas(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    def areas(some: np.ndarray, others: np.ndarray) -> np.ndarray:
        return shapely.area(shapely.intersection(some, others))

    with ThreadPoolExecutor(count_cores()) as pool:
        parts = (np.array_split(one, len(one) // 4000 + 1) for one in (ours, theirs))
        return np.concatenate(list(pool.map(areas, *parts)))
