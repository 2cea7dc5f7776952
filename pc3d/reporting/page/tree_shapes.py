"""The shape of each tree on the page: its crown outline, and its points seen from the side."""

import numpy as np
import pandas as pd
import shapely

from pc3d.io.results import StoredResult, read_crowns
from pc3d.reporting.page.encoding import Encoded, encode_bytes, encode_numbers

# These limits keep the page of a large survey small enough to send.
_MAX_VERTICES = 2_500_000  # of all outlines together; more are simplified
_SIMPLIFY_M = 0.3  # the furthest that simplifying may move an outline
_MAX_FINE_VERTICES = 500_000  # fewer vertices are stored in centimetres, and more in decimetres
_TOTAL_POINTS = 2_400_000  # in all side views together
_POINTS_PER_TREE = 8, 1200  # the fewest and the most in a side view
# A point of a side view is stored as two bytes. detail.js has the same two numbers.
_EAST_STEPS = 63  # to each side of the tree's top
_DOWN_STEPS = 255


def encode_outlines(result: StoredResult, trees: pd.DataFrame) -> Encoded | None:
    """Encode the vertices of each crown, in metres from the top of its tree.

    The page draws a circle for a tree that has no outline.
    """
    if not len(trees) or not (path := result.folder / "crowns.gpkg").is_file():
        return None
    _, wkb, (ids,) = read_crowns(path, columns=["tree_id"])
    indices = pd.Index(ids).get_indexer(trees["tree_id"].to_numpy(int))  # -1 picks the None
    crowns = result.frame.shapes_to_metres(shapely.from_wkb(np.r_[wkb, [None]][indices]))
    rings = shapely.get_exterior_ring(crowns)
    if shapely.get_num_coordinates(rings).sum() > _MAX_VERTICES:
        rings = shapely.simplify(rings, _SIMPLIFY_M, preserve_topology=False)
    vertices, rows = shapely.get_coordinates(rings, return_index=True)
    tops = np.column_stack(result.frame.to_metres(trees["x"].to_numpy(), trees["y"].to_numpy()))
    closes_ring = np.diff(rows, append=-1) != 0
    (x, y), rows = (vertices - tops[rows])[~closes_ring].T, rows[~closes_ring]
    decimals = 2 if len(rows) < _MAX_FINE_VERTICES else 1
    counts = encode_numbers(np.bincount(rows, minlength=len(trees)), 0)
    return {"counts": counts, "x": encode_numbers(x, decimals), "y": encode_numbers(y, decimals)}


def encode_side_views(result: StoredResult, trees: pd.DataFrame, share: float) -> Encoded | None:
    """Encode a sample of each tree's points, seen from the south.

    Points are placed relative to their tree's highest point, so a view is right even if the cloud
    is shifted from the table. `share` is this cloud's part of the page's limit on points.
    """
    if not len(trees) or not result.clouds or "points" not in trees:
        return None
    per_tree = np.clip(share * _TOTAL_POINTS / len(trees), *_POINTS_PER_TREE)
    rows, x, z = _sample_points(result, trees, per_tree * result.run.get("sample_stride", 1))
    order = np.argsort(rows * 1e5 - z)  # by tree, then from the top down
    rows, x, z = rows[order], x[order], z[order]
    counts = np.bincount(rows, minlength=len(trees))
    top = (np.cumsum(counts) - counts)[rows]
    east, down = x - x[top], z[top] - z
    reach, depth = np.full((2, len(trees)), 0.1)  # metres; never zero, since they are divisors
    np.maximum.at(reach, rows, abs(east))
    np.maximum.at(depth, rows, down)
    return {
        "counts": encode_numbers(counts, 0),
        "reach": encode_numbers(reach, 2),
        "depth": encode_numbers(depth, 2),
        "east": encode_bytes(np.rint(east / reach[rows] * _EAST_STEPS + _EAST_STEPS).astype("u1")),
        "down": encode_bytes(np.rint(down / depth[rows] * _DOWN_STEPS).astype("u1")),
    }


def _sample_points(result: StoredResult, trees: pd.DataFrame, per_tree: float) -> list[np.ndarray]:
    """Return the row in `trees`, x and z of each tree's highest point and about `per_tree` more."""
    ids = trees["tree_id"].to_numpy(int)
    row_of, chance = np.full(ids.max() + 2, -1, np.int32), np.zeros(ids.max() + 2, np.float32)
    row_of[ids], chance[ids] = range(len(ids)), per_tree / trees["points"].clip(lower=1)
    rng, frame = np.random.default_rng(0), result.points_frame
    parts = [(np.empty(0, np.int32), np.empty(0), np.empty(0))]
    for batch in result.points():
        labels, raw_z = batch.array["treeID"].clip(0, len(row_of) - 1), batch.array["Z"].copy()
        highest = np.full(len(row_of), np.iinfo(raw_z.dtype).min, raw_z.dtype)
        np.maximum.at(highest, labels, raw_z)
        is_drawn = rng.random(len(labels), np.float32) < chance[labels]
        is_top = (raw_z == highest[labels]) & (row_of[labels] >= 0)
        indices = np.flatnonzero(is_drawn | is_top)
        x, y, z = (np.asarray(axis[indices]) for axis in (batch.x, batch.y, batch.z))
        parts.append((row_of[labels[indices]], frame.to_metres(x, y)[0], z * frame.z.metres))
    return [np.concatenate(column) for column in zip(*parts, strict=True)]
