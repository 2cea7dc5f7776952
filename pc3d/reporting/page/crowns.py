"""What the page knows of the shape of each tree: its outline, and its points from the side."""

import numpy as np
import pandas as pd
import shapely

from pc3d.io.results import StoredResult, read_crowns
from pc3d.reporting.page.packing import Packed, pack_bytes, pack_numbers

_CORNERS = 2_500_000  # of all outlines together
_DOTS, _FEWEST_DOTS, _MOST_DOTS = 2_400_000, 8, 1200  # of all trees, and of each


def outlines(stored: StoredResult, trees: pd.DataFrame) -> Packed | None:
    """Each corner in metres from its tree's top. A tree with none is drawn as a circle."""
    if not len(trees) or not (path := stored.folder / "crowns.gpkg").is_file():
        return None
    _, shapes, (ids,) = read_crowns(path, columns=["tree_id"])
    places = pd.Index(ids).get_indexer(trees["tree_id"].to_numpy(int))
    crowns = stored.frame.shapes_to_metres(shapely.from_wkb(np.r_[shapes, [None]][places]))
    rings = shapely.get_exterior_ring(crowns)
    if shapely.get_num_coordinates(rings).sum() > _CORNERS:
        rings = shapely.simplify(rings, 0.3, preserve_topology=False)
    corners, tree = shapely.get_coordinates(rings, return_index=True)
    tops = np.column_stack(stored.frame.to_metres(trees["x"].to_numpy(), trees["y"].to_numpy()))
    repeats_first = np.diff(tree, append=-1) != 0
    corners, tree = (corners - tops[tree])[~repeats_first], tree[~repeats_first]
    digits = 2 if len(tree) < _CORNERS / 5 else 1
    return {
        "counts": pack_numbers(np.bincount(tree, minlength=len(trees)), 0),
        "x": pack_numbers(corners[:, 0], digits),
        "y": pack_numbers(corners[:, 1], digits),
    }


def side_views(stored: StoredResult, trees: pd.DataFrame, share: float = 1) -> Packed | None:
    """A sample of each tree's points, seen from the south, as two bytes each.

    They are placed from the tree's own highest point, so it does not matter if the cloud lies
    elsewhere than the table says. `share` is this cloud's part of the page's room.
    """
    if not len(trees) or not stored.clouds or "points" not in trees:
        return None
    wanted = np.clip(share * _DOTS / len(trees), _FEWEST_DOTS, _MOST_DOTS)
    tree, x, z = _sample(stored, trees, wanted * stored.run.get("sample_stride", 1))
    order = np.argsort(tree * 1e5 - z)  # by tree, then from the top down
    tree, x, z = tree[order], x[order], z[order]
    counts = np.bincount(tree, minlength=len(trees))
    top = (np.cumsum(counts) - counts)[tree]
    across, down = x - x[top], z[top] - z
    reach, depth = np.full((2, len(trees)), 0.1)
    np.maximum.at(reach, tree, abs(across))
    np.maximum.at(depth, tree, down)
    return {
        "counts": pack_numbers(counts, 0),
        "reach": pack_numbers(reach, 2),
        "depth": pack_numbers(depth, 2),
        "across": {"packed": pack_bytes(np.rint(across / reach[tree] * 63 + 63).astype("u1"))},
        "down": {"packed": pack_bytes(np.rint(down / depth[tree] * 255).astype("u1"))},
    }


def _sample(stored: StoredResult, trees: pd.DataFrame, wanted: float) -> tuple[np.ndarray, ...]:
    """Rows of `trees`, x and z in metres: about `wanted` points a tree, and its highest."""
    ids = trees["tree_id"].to_numpy(int)
    row_of, chance = np.full(ids.max() + 2, -1, np.int32), np.zeros(ids.max() + 2, np.float32)
    row_of[ids], chance[ids] = range(len(ids)), wanted / trees["points"].clip(lower=1)
    rng, parts = np.random.default_rng(0), [(np.empty(0, np.int32), np.empty(0), np.empty(0))]
    frame = stored.points_frame
    for batch in stored.points():
        labels, up = batch.array["treeID"].clip(0, len(row_of) - 1), batch.array["Z"].copy()
        highest = np.full(len(row_of), np.iinfo(up.dtype).min, up.dtype)
        np.maximum.at(highest, labels, up)
        drawn = rng.random(len(labels), np.float32) < chance[labels]
        kept = np.flatnonzero(drawn | ((up == highest[labels]) & (row_of[labels] >= 0)))
        x, y, z = (
            batch.array[axis][kept] * scale + offset
            for axis, scale, offset in zip("XYZ", batch.scales, batch.offsets, strict=True)
        )
        parts.append((row_of[labels[kept]], frame.to_metres(x, y)[0], z * frame.z.metres))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))
