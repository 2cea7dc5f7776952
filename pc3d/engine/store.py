"""Every point of a survey on disk in 12 bytes, sorted into blocks for quick fetching.

Coordinates are whole 1/1024 m. They are therefore exact in float32 from any tile's corner, and
the way a cloud is cut cannot change a result through rounding.

A file is taken a slab of consecutive points at a time. A point is known by its slab's key and its
place in that slab.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np

from cuda_ops.kernel import serial
from pc3d.engine.workspace import fill
from pc3d.grid import NUDGE, Box
from pc3d.point_classes import GROUND, UNUSED, WATER
from pc3d.voxels import BLOCK

# A run is the points of one block in one slab. COVER has a bit for each 2 m cell.
COLUMN, ROW, START, STOP, USABLE, CLASSED, COVER, SLAB = range(8)

PLACE_BITS = 22  # for a point's place in its slab
SLAB_BITS = 21  # for a slab's number in its file; its key has the file's number above them
PLACE = (1 << PLACE_BITS) - 1

_GRAIN = 1024
_SIDE = BLOCK * _GRAIN


@dataclass(frozen=True)
class Points:
    xyz: np.ndarray  # (n, 3) float32
    roles: np.ndarray
    index: np.ndarray  # each point's place in its slab, and above that, the slab's in `slabs`
    slabs: np.ndarray  # their keys
    extras: np.ndarray  # (n, 4) uint16: red, green, blue and intensity; or (n, 0)
    dimming: np.ndarray  # for each slab, the bits to drop from its colours

    @property
    def intensities(self) -> np.ndarray:
        return self.extras[:, 3]

    @property
    def colours(self) -> np.ndarray:
        """(n, 4) uint8 RGBA. Pure black or white is no colour."""
        rgba = (self.extras >> self.dimming.take(self.index >> PLACE_BITS)[:, None]).astype(
            np.uint8
        )
        rgba[:, 3] = (self.extras[:, 0] | self.extras[:, 1] | self.extras[:, 2] > 0) * np.uint8(255)
        rgba[rgba.view(np.uint32)[:, 0] == 0xFFFFFFFF] = 0
        return rgba

    def keys(self, chosen: np.ndarray) -> np.ndarray:
        """What any tile knows these points by."""
        index = self.index[chosen]
        return self.slabs[index >> PLACE_BITS] << PLACE_BITS | index & PLACE


class Sorter:
    """Takes one file's points, and writes them slab by slab."""

    def __init__(self, size: int, extras: bool = False) -> None:
        words = 3 + 2 * extras  # x and y; z; place and role; and colour and intensity
        self._taken, self._sorted = (np.empty((one, words), np.uint32) for one in (size, 1 << 18))
        self._written = self._slabs = 0

    def add(
        self, start: int, xyz: np.ndarray, roles: np.ndarray, extras: np.ndarray | None = None
    ) -> np.ndarray:
        """Take the slab's (3, n) points from `start` on. Returns their runs, for `flush`."""
        count = len(roles)
        words = np.empty((count, 0), np.uint32) if extras is None else extras.view(np.uint32)
        runs, run_of = np.empty((count, 8), np.int64), np.empty(count, np.int32)
        table = np.full(1 << (2 * count).bit_length(), -1, np.int32)
        runs = runs[: _find_runs(xyz, roles, table, runs, run_of)].copy()
        runs[:, START] = runs[:, STOP] = start + np.cumsum(runs[:, STOP]) - runs[:, STOP]
        _place(xyz, roles, words, start, run_of, runs, self._taken, self._taken.view(np.float32))
        return runs

    def flush(self, parts: list[np.ndarray], stream: BinaryIO) -> np.ndarray:
        """Write the slab block by block. Returns its runs, now one a block."""
        parts_of = in_order(np.concatenate(parts))
        done = 0
        while done < len(parts_of):
            taken, count = _copy_runs(parts_of[done:], self._taken, self._sorted)
            stream.write(self._sorted[:count].data)
            done += taken
        firsts = np.flatnonzero(np.r_[True, np.diff(parts_of[:, :2], axis=0).any(1)])
        runs, sums = parts_of[firsts], np.add.reduceat(parts_of, firsts)
        runs[:, [USABLE, CLASSED]], sizes = (
            sums[:, [USABLE, CLASSED]],
            sums[:, STOP] - sums[:, START],
        )
        runs[:, COVER] = np.bitwise_or.reduceat(parts_of[:, COVER], firsts)
        runs[:, STOP] = self._written + np.cumsum(sizes)
        runs[:, START], runs[:, SLAB] = runs[:, STOP] - sizes, self._slabs
        self._written, self._slabs = int(runs[-1, STOP]), self._slabs + 1
        return runs


def in_order(runs: np.ndarray) -> np.ndarray:
    return runs[np.lexsort((runs[:, COLUMN], runs[:, ROW]))]


@dataclass(frozen=True)
class Store:
    files: dict[int, Path]  # by number
    runs: np.ndarray  # in order
    has_extras: bool = False
    bright: frozenset[int] = frozenset()  # the files with 16-bit colour

    def only(self, runs: np.ndarray) -> "Store":
        """A part that is small enough to send to a worker."""
        numbers = np.unique(runs[:, SLAB] >> SLAB_BITS).tolist()
        files = {number: self.files[number] for number in numbers}
        return Store(files, runs, self.has_extras, self.bright.intersection(numbers))

    def runs_under(self, bounds: tuple[float, ...]) -> np.ndarray:
        """Those with usable points that touch a box of any size."""
        corners = self.runs[:, [COLUMN, ROW]] * BLOCK
        under = ((corners < bounds[2:]) & (corners + BLOCK > bounds[:2])).all(1)
        return self.runs[under & (self.runs[:, USABLE] > 0)]

    def runs_in(self, box: Box) -> np.ndarray:
        west, south, east, north = box
        rows = np.arange(south // BLOCK, -(-north // BLOCK))[:, None] << 32
        spans = np.searchsorted(self._blocks, np.add(rows, [west // BLOCK, -(-east // BLOCK)]))
        return np.concatenate([self.runs[first:last] for first, last in spans.tolist()])

    def fetch(self, runs: np.ndarray, box: Box, corner: np.ndarray) -> Points:
        """The points of `runs` that are within `box`, measured from `corner`."""
        stored, runs = self._read(runs)
        slabs, runs[:, SLAB] = np.unique(runs[:, SLAB], return_inverse=True)
        xyz, roles = np.empty((len(stored), 3), np.float32), np.empty(len(stored), np.uint8)
        index, limits = np.empty(len(stored), np.int64), (box - np.tile(corner, 2)) * _GRAIN
        extras = np.empty((len(stored), stored.shape[1] - 3), np.uint32)
        found = xyz, roles, index, extras
        count = _copy_out(runs, corner, limits, stored, stored.view(np.float32), *found)
        dimming = np.isin(slabs >> SLAB_BITS, [*self.bright]) * np.uint16(8)
        halves = extras[:count].view(np.uint16)
        return Points(xyz[:count], roles[:count], index[:count], slabs, halves, dimming)

    @cached_property
    def _blocks(self) -> np.ndarray:
        return (self.runs[:, ROW] << 32) + self.runs[:, COLUMN]

    def _read(self, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their records, read in as few stretches as can be, and the runs as places in those."""
        order = np.lexsort((runs[:, START], runs[:, SLAB]))
        files, starts, stops = runs[order, SLAB] >> SLAB_BITS, *runs[order][:, [START, STOP]].T
        places = np.r_[0, np.cumsum(stops - starts)]
        stored, moved = np.empty((places[-1], 3 + 2 * self.has_extras), np.uint32), runs.copy()
        moved[order, START], moved[order, STOP] = places[:-1], places[1:]
        apart = (files != np.roll(files, 1)) | (starts != np.roll(stops, 1))
        stretches = pairwise([*np.flatnonzero(apart).tolist(), len(runs)])
        for number, spans in groupby(stretches, lambda span: files[span[0]]):
            with self.files[number].open("rb") as stream:
                for first, last in spans:
                    stream.seek(4 * stored.shape[1] * starts[first])
                    fill(stream, stored[places[first] : places[last]])
        return stored, moved


@serial
def _grains(metres: float) -> int:
    return int(np.rint((metres + NUDGE) * _GRAIN))


@serial
def _find_runs(
    xyz: np.ndarray, roles: np.ndarray, table: np.ndarray, runs: np.ndarray, run_of: np.ndarray
) -> int:
    """One run for each block, with its count of points in STOP."""
    found, mask = 0, len(table) - 1
    for i in range(len(roles)):
        x, y = _grains(xyz[0, i]), _grains(xyz[1, i])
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
    extras: np.ndarray,
    start: int,
    run_of: np.ndarray,
    runs: np.ndarray,
    stored: np.ndarray,
    as_floats: np.ndarray,
) -> None:
    for i in range(len(roles)):
        at = runs[run_of[i], STOP]
        runs[run_of[i], STOP] = at + 1
        x, y = _grains(xyz[0, i]), _grains(xyz[1, i])
        stored[at, 0], as_floats[at, 1] = x % _SIDE | y % _SIDE << 16, xyz[2, i]
        stored[at, 2] = start + i | int(roles[i]) << PLACE_BITS
        for word in range(extras.shape[1]):
            stored[at, 3 + word] = extras[i, word]


@serial
def _copy_runs(runs: np.ndarray, stored: np.ndarray, copied: np.ndarray) -> tuple[int, int]:
    """As many as fit. Returns how many those are, and their points."""
    count = 0
    for run in range(len(runs)):
        if count + runs[run, STOP] - runs[run, START] > len(copied):
            return run, count
        for at in range(runs[run, START], runs[run, STOP]):
            for word in range(stored.shape[1]):
                copied[count, word] = stored[at, word]
            count += 1
    return len(runs), count


@serial
def _copy_out(
    runs: np.ndarray,
    corner: np.ndarray,
    limits: np.ndarray,
    stored: np.ndarray,
    as_floats: np.ndarray,
    xyz: np.ndarray,
    roles: np.ndarray,
    index: np.ndarray,
    extras: np.ndarray,
) -> int:
    count = 0
    west, south, east, north = limits[0], limits[1], limits[2], limits[3]
    for run in range(len(runs)):
        left = runs[run, COLUMN] * _SIDE - corner[0] * _GRAIN
        bottom = runs[run, ROW] * _SIDE - corner[1] * _GRAIN
        slab = runs[run, SLAB] << PLACE_BITS
        for at in range(runs[run, START], runs[run, STOP]):
            across, rest = np.int64(stored[at, 0]), np.int64(stored[at, 2])
            x, y = left + (across & 0xFFFF), bottom + (across >> 16)
            xyz[count, 0], xyz[count, 1], xyz[count, 2] = x / _GRAIN, y / _GRAIN, as_floats[at, 1]
            roles[count], index[count] = rest >> PLACE_BITS, slab | rest & PLACE
            for word in range(extras.shape[1]):
                extras[count, word] = stored[at, 3 + word]
            count += (west <= x) & (x < east) & (south <= y) & (y < north)
    return count
