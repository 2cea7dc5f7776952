"""Cells whose lowest point is an echo from under the ground. A cloth would hang from them."""

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import dilate

_REACH, _PEERS = 6, 5  # a cell needs this many level with it, within this many cells
_SHEET = 60  # peers that show ground seen nearly everywhere
_DENSE = 0.3  # metres between points
_DEPTH, _SMOOTH = 0.7, 0.35  # metres


def find_pits(z: np.ndarray, cell: float, spacing: float) -> np.ndarray:
    """`z` is each cell's lowest elevation, and infinite in an empty one."""
    north, east = np.ogrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1]
    slack = (cell * (0.3 + 0.16 * np.hypot(north, east))).astype(np.float32)
    padded, peers = np.pad(z, _REACH, constant_values=np.inf), np.zeros(z.shape, np.int32)
    _count_peers(padded, slack, peers)
    pits = peers <= _PEERS
    # In a dense cloud echoes are many enough to be each other's peers, but few beside the ground.
    if spacing < _DENSE:
        most = dilate(peers, 3)
        pits |= (most >= _SHEET) & (peers < 0.15 * most)
    _mark_holes(padded, _DEPTH * max(cell, spacing), pits)
    return pits


@serial
def _count_peers(z: np.ndarray, slack: np.ndarray, peers: np.ndarray) -> None:
    for row in range(len(peers)):
        own, counts = z[row + _REACH, _REACH:], peers[row]
        for r in range(len(slack)):
            for c in range(len(slack)):
                other, allowed = z[row + r, c:], slack[r, c]
                for column in range(len(counts)):
                    counts[column] += abs(other[column] - own[column]) < allowed


@serial
def _mark_holes(z: np.ndarray, depth: float, pits: np.ndarray) -> None:
    """Marks cells well under a smooth surface, whatever its slope.

    Opposite neighbours each give a guess at the cell's elevation. In foliage the guesses differ,
    and along a ditch one of them is right.
    """
    for row in range(_REACH, len(z) - _REACH):
        for column in range(_REACH, z.shape[1] - _REACH):
            guesses = (
                z[row, column - 1] + z[row, column + 1],
                z[row - 1, column] + z[row + 1, column],
                z[row - 1, column - 1] + z[row + 1, column + 1],
                z[row - 1, column + 1] + z[row + 1, column - 1],
            )
            lowest, agreeing = min(guesses), 0
            for guess in guesses:
                agreeing += guess - lowest < 2 * _SMOOTH
            pits[row - _REACH, column - _REACH] |= (agreeing >= 2) & (
                lowest / 2 - z[row, column] > depth
            )
