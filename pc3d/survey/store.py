"""Every point of a cloud in 13 bytes, sorted into blocks, so that any rectangle is quick to fetch.

Coordinates are whole 1/1024 m. They are therefore exact in float32 from any tile's corner, and
the way a cloud is cut cannot change a result through rounding.
"""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from pc3d.pipeline import Box
from pc3d.voxels import BLOCK, GROUND, UNUSED, WATER

# A run is the points of one block that came in one piece of the input.
COLUMN, ROW, START, STOP, USABLE, CLASSED, COVER = range(7)  # COVER has a bit for each 2 m cell

_GRAIN = 1024
_SIDE = BLOCK * _GRAIN


@dataclass(frozen=True)
class Points:
    xyz: np.ndarray  # (n, 3) float32
    roles: np.ndarray
    index: np.ndarray  # each point's place in the input


class Store:
    def __init__(self, count: int) -> None:
        self._xy, self._z = np.empty((count, 2), np.uint16), np.empty(count, np.float32)
        self._roles, self._index = np.empty(count, np.uint8), np.empty(count, np.int32)
        self.runs = np.empty((0, 7), np.int64)

    def __len__(self) -> int:
        return len(self._z)

    def add(self, start: int, xyz: np.ndarray, roles: np.ndarray) -> np.ndarray:
        """Store the input's (3, n) points from `start` on. Returns their runs, for `close`."""
        count = len(roles)
        runs, run_of = np.empty((count, 7), np.int64), np.empty(count, np.int32)
        table = np.full(1 << (2 * count).bit_length(), -1, np.int32)
        runs = runs[: _find_runs(xyz, roles, table, runs, run_of)].copy()
        runs[:, START] = runs[:, STOP] = start + np.cumsum(runs[:, STOP]) - runs[:, STOP]
        _place(xyz, roles, start, run_of, runs, self._xy, self._z, self._roles, self._index)
        return runs

    def close(self, runs: list[np.ndarray]) -> None:
        joined = np.concatenate([self.runs, *runs])
        self.runs = joined[np.lexsort((joined[:, COLUMN], joined[:, ROW]))]

    def runs_in(self, box: Box) -> np.ndarray:
        west, south, east, north = box
        first, last = np.searchsorted(self.runs[:, ROW], [south // BLOCK, -(-north // BLOCK)])
        runs = self.runs[first:last]
        return runs[(runs[:, COLUMN] >= west // BLOCK) & (runs[:, COLUMN] * BLOCK < east)]

    def fetch(self, runs: np.ndarray, box: Box, corner: np.ndarray) -> Points:
        """The points of `runs` that are within `box`, measured from `corner`."""
        most = int((runs[:, STOP] - runs[:, START]).sum())
        xyz, roles = np.empty((most, 3), np.float32), np.empty(most, np.uint8)
        index, limits = np.empty(most, np.int32), (np.array(box) - np.tile(corner, 2)) * _GRAIN
        stored = self._xy, self._z, self._roles, self._index
        count = _copy_out(runs, corner, limits, *stored, xyz, roles, index)
        return Points(xyz[:count], roles[:count], index[:count])


@serial
def _find_runs(
    xyz: np.ndarray, roles: np.ndarray, table: np.ndarray, runs: np.ndarray, run_of: np.ndarray
) -> int:
    """One run for each block, with its count of points in STOP."""
    found, mask = 0, len(table) - 1
    for i in range(len(roles)):
        x, y = int(np.rint(xyz[0, i] * _GRAIN)), int(np.rint(xyz[1, i] * _GRAIN))
        column, row = x // _SIDE, y // _SIDE
        slot = (column + row * 40503) & mask
        while table[slot] >= 0 and (
            runs[table[slot], COLUMN] != column or runs[table[slot], ROW] != row
        ):
            slot = (slot + 7919) & mask
        if table[slot] < 0:
            table[slot], runs[found, COLUMN], runs[found, ROW] = found, column, row
            runs[found, STOP] = runs[found, USABLE] = runs[found, CLASSED] = runs[found, COVER] = 0
            found += 1
        run = run_of[i] = table[slot]
        usable = int(roles[i] != UNUSED)
        runs[run, STOP] += 1
        runs[run, USABLE] += usable
        runs[run, CLASSED] += (roles[i] == GROUND) | (roles[i] == WATER)
        runs[run, COVER] |= usable << (y % _SIDE * 8 // _SIDE * 8 + x % _SIDE * 8 // _SIDE)
    return found


@serial
def _place(
    xyz: np.ndarray,
    roles: np.ndarray,
    start: int,
    run_of: np.ndarray,
    runs: np.ndarray,
    stored_xy: np.ndarray,
    stored_z: np.ndarray,
    stored_roles: np.ndarray,
    stored_index: np.ndarray,
) -> None:
    for i in range(len(roles)):
        at = runs[run_of[i], STOP]
        runs[run_of[i], STOP] = at + 1
        for axis in range(2):
            stored_xy[at, axis] = int(np.rint(xyz[axis, i] * _GRAIN)) % _SIDE
        stored_z[at], stored_roles[at], stored_index[at] = xyz[2, i], roles[i], start + i


@serial
def _copy_out(
    runs: np.ndarray,
    corner: np.ndarray,
    limits: np.ndarray,
    stored_xy: np.ndarray,
    stored_z: np.ndarray,
    stored_roles: np.ndarray,
    stored_index: np.ndarray,
    xyz: np.ndarray,
    roles: np.ndarray,
    index: np.ndarray,
) -> int:
    count = 0
    west, south, east, north = limits[0], limits[1], limits[2], limits[3]
    for run in range(len(runs)):
        left = runs[run, COLUMN] * _SIDE - corner[0] * _GRAIN
        bottom = runs[run, ROW] * _SIDE - corner[1] * _GRAIN
        for at in range(runs[run, START], runs[run, STOP]):
            x, y = left + stored_xy[at, 0], bottom + stored_xy[at, 1]
            xyz[count, 0], xyz[count, 1], xyz[count, 2] = x / _GRAIN, y / _GRAIN, stored_z[at]
            roles[count], index[count] = stored_roles[at], stored_index[at]
            count += (west <= x) & (x < east) & (south <= y) & (y < north)
    return count
