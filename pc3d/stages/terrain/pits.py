"""Finds pits: cells whose lowest point is a false echo from under the ground.

A ground filter would hang from a pit. Real ground has peers, which are nearby cells at about the
same elevation, and a pit has few.
"""

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import dilate

_RADIUS = 6  # cells within which peers are counted
_PEER_TOLERANCE = 0.3  # cell widths by which a peer's elevation may differ
_PEER_SLOPE = 0.16  # rise over run that a peer may differ by as well
_MAX_PIT_PEERS = 5  # a cell with no more peers than this, itself included, is a pit
# In a dense cloud, false echoes are many enough to be each other's peers, but they still have far
# fewer peers than the ground beside them.
_DENSE_SPACING = 0.3  # metres between the points of a dense cloud
_NEARBY = 3  # cells within which that ground is sought
_OPEN_GROUND_PEERS = 60  # peers that show ground seen nearly everywhere
_MIN_PEER_SHARE = 0.15  # of that ground's peers; a cell with fewer is a pit
_MIN_HOLE_DEPTH = 0.7  # cell widths, or point spacings if wider, under a smooth surface
_MAX_DISAGREEMENT = 0.35  # metres between two estimates of a smooth surface


def find_pits(z: np.ndarray, cell: float, spacing: float) -> np.ndarray:
    """Return a mask of the pits in `z`, each cell's lowest elevation (infinite if it is empty)."""
    north, east = np.ogrid[-_RADIUS : _RADIUS + 1, -_RADIUS : _RADIUS + 1]
    tolerance = (cell * (_PEER_TOLERANCE + _PEER_SLOPE * np.hypot(north, east))).astype(np.float32)
    padded, peers = np.pad(z, _RADIUS, constant_values=np.inf), np.zeros(z.shape, np.int32)
    _count_peers(padded, tolerance, peers)
    pits = peers <= _MAX_PIT_PEERS
    if spacing < _DENSE_SPACING:
        most_nearby = dilate(peers, _NEARBY)
        pits |= (most_nearby >= _OPEN_GROUND_PEERS) & (peers < _MIN_PEER_SHARE * most_nearby)
    _mark_holes(padded, _MIN_HOLE_DEPTH * max(cell, spacing), pits)
    return pits


@serial
def _count_peers(z: np.ndarray, tolerance: np.ndarray, peers: np.ndarray) -> None:
    """Count each cell's peers in the padded `z`, a whole row at a time so that it vectorises."""
    for row in range(len(peers)):
        centre, counts = z[row + _RADIUS, _RADIUS:], peers[row]
        for r in range(len(tolerance)):
            for c in range(len(tolerance)):
                neighbour, allowed = z[row + r, c:], tolerance[r, c]
                for column in range(len(counts)):
                    counts[column] += abs(neighbour[column] - centre[column]) < allowed


@serial
def _mark_holes(z: np.ndarray, depth: float, pits: np.ndarray) -> None:
    """Mark the cells that lie `depth` metres under a smooth surface, whatever its slope.

    The mean of each pair of opposite neighbours estimates the cell's elevation. In foliage the
    estimates differ, and along a ditch one of them is right.
    """
    for row in range(_RADIUS, len(z) - _RADIUS):
        for column in range(_RADIUS, z.shape[1] - _RADIUS):
            pair_sums = (
                z[row, column - 1] + z[row, column + 1],
                z[row - 1, column] + z[row + 1, column],
                z[row - 1, column - 1] + z[row + 1, column + 1],
                z[row - 1, column + 1] + z[row + 1, column - 1],
            )
            lowest, agreeing = min(pair_sums), 0
            for pair_sum in pair_sums:
                agreeing += pair_sum - lowest < 2 * _MAX_DISAGREEMENT
            is_deep = lowest / 2 - z[row, column] > depth
            pits[row - _RADIUS, column - _RADIUS] |= (agreeing >= 2) & is_deep
