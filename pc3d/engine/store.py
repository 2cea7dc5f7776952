"""The point store: every point of a survey on disk in 12 bytes, sorted into blocks.

Coordinates are whole multiples of 1/1024 m. They are therefore exact in float32 from any tile's
corner, and the way a cloud is cut cannot change a result through rounding.

A file is read in chunks of consecutive points. A point is known by its chunk's key and by its
offset in that chunk. A run is the points of one block in one chunk, which lie together on disk.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np

from cuda_ops.kernel import serial
from pc3d.engine.workspace import read_into
from pc3d.grid import NUDGE, Box
from pc3d.point_classes import GROUND, UNUSED, WATER
from pc3d.voxels import BLOCK

# The columns of the table of runs. COLUMN and ROW locate the block. USABLE and GROUND_POINTS count
# points, and COVER has one bit for each 2 m cell of the block that holds a usable point.
COLUMN, ROW, START, STOP, USABLE, GROUND_POINTS, COVER, CHUNK = range(8)

OFFSET_BITS = 22  # for a point's offset in its chunk
CHUNK_BITS = 21  # for a chunk's number in its file; a chunk's key has the file's number above them
OFFSET_MASK = (1 << OFFSET_BITS) - 1

_ROLE_MASK, _WENT_ON = 0b0111, 0b1000  # a point's flags, which are stored above its offset
_STEPS_PER_METRE = 1024
_BLOCK_STEPS = BLOCK * _STEPS_PER_METRE


@dataclass(frozen=True)
class Points:
    """The points that were fetched from the store for one box."""

    xyz: np.ndarray  # (n, 3) float32
    roles: np.ndarray
    went_on: np.ndarray  # whether the point's pulse gave a later return
    index: np.ndarray  # each point's offset in its chunk; the higher bits index `chunks`
    chunks: np.ndarray  # the keys of the chunks
    extras: np.ndarray  # (n, 4) uint16: red, green, blue and intensity; or (n, 0)
    colour_shifts: np.ndarray  # for each chunk, the bits to drop from its colours

    @property
    def intensities(self) -> np.ndarray | None:
        """Each point's intensity, or None if the store holds none."""
        return self.extras[:, 3] if self.extras.shape[1] else None

    @property
    def colours(self) -> np.ndarray:
        """Each point's RGBA in 8 bits. Pure black or white counts as no colour."""
        shifts = self.colour_shifts.take(self.index >> OFFSET_BITS)
        rgba = (self.extras >> shifts[:, None]).astype(np.uint8)
        rgba[:, 3] = (self.extras[:, 0] | self.extras[:, 1] | self.extras[:, 2] > 0) * np.uint8(255)
        rgba[rgba.view(np.uint32)[:, 0] == 0xFFFFFFFF] = 0
        return rgba

    def keys(self, chosen: np.ndarray) -> np.ndarray:
        """Return the keys by which every tile knows the chosen points."""
        index = self.index[chosen]
        return self.chunks[index >> OFFSET_BITS] << OFFSET_BITS | index & OFFSET_MASK

    def select_for_terrain(self, has_ground_class: bool) -> np.ndarray:
        """Return the ground points, or all usable points if the survey has no ground class."""
        return self.xyz[self.roles == GROUND if has_ground_class else self.roles != UNUSED]


class BlockSorter:
    """Sorts one file's points into blocks, and writes them chunk by chunk."""

    def __init__(self, size: int, extras: bool = False) -> None:
        words = 5 if extras else 3  # x and y; z; offset and flags; two for colour and intensity
        self._unsorted = np.empty((size, words), np.uint32)
        self._sorted = np.empty((1 << 18, words), np.uint32)
        self._written = self._chunks = 0

    def add(
        self,
        start: int,
        xyz: np.ndarray,
        roles: np.ndarray,
        went_on: np.ndarray,
        extras: np.ndarray | None = None,
    ) -> np.ndarray:
        """Add (3, n) points to the chunk from offset `start`, and return their runs."""
        count = len(roles)
        words = np.empty((count, 0), np.uint32) if extras is None else extras.view(np.uint32)
        runs, run_of = np.empty((count, 8), np.int64), np.empty(count, np.int32)
        table = np.full(1 << (2 * count).bit_length(), -1, np.int32)
        runs = runs[: _find_runs(xyz, roles, table, runs, run_of)].copy()
        runs[:, START] = runs[:, STOP] = start + np.cumsum(runs[:, STOP]) - runs[:, STOP]
        as_floats = self._unsorted.view(np.float32)
        flags = roles | went_on * np.uint8(_WENT_ON)
        _store_points(xyz, flags, words, start, run_of, runs, self._unsorted, as_floats)
        return runs

    def flush(self, parts: list[np.ndarray], stream: BinaryIO) -> np.ndarray:
        """Write the chunk block by block, and return one run for each block."""
        part_runs = sort_runs(np.concatenate(parts))
        done = 0
        while done < len(part_runs):
            copied, count = _copy_runs(part_runs[done:], self._unsorted, self._sorted)
            stream.write(self._sorted[:count].data)
            done += copied
        firsts = np.flatnonzero(np.r_[True, np.diff(part_runs[:, :2], axis=0).any(1)])
        runs, sums = part_runs[firsts], np.add.reduceat(part_runs, firsts)
        runs[:, [USABLE, GROUND_POINTS]] = sums[:, [USABLE, GROUND_POINTS]]
        sizes = sums[:, STOP] - sums[:, START]
        runs[:, COVER] = np.bitwise_or.reduceat(part_runs[:, COVER], firsts)
        runs[:, STOP] = self._written + np.cumsum(sizes)
        runs[:, START], runs[:, CHUNK] = runs[:, STOP] - sizes, self._chunks
        self._written, self._chunks = int(runs[-1, STOP]), self._chunks + 1
        return runs


def sort_runs(runs: np.ndarray) -> np.ndarray:
    """Return runs in the order of their blocks, row by row."""
    return runs[np.lexsort((runs[:, COLUMN], runs[:, ROW]))]


def block_corners(runs: np.ndarray) -> np.ndarray:
    """Return the south-west corner of each run's block, in metres."""
    return runs[:, [COLUMN, ROW]] * BLOCK


@dataclass(frozen=True)
class Store:
    """The files that hold a survey's sorted points, and the table of their runs."""

    files: dict[int, Path]  # by number
    runs: np.ndarray  # as `sort_runs` orders them
    has_extras: bool = False
    files_with_16_bit_colour: frozenset[int] = frozenset()

    def subset(self, runs: np.ndarray) -> "Store":
        """Return a store of only these runs, which is small enough to send to a worker."""
        numbers = np.unique(runs[:, CHUNK] >> CHUNK_BITS).tolist()
        files = {number: self.files[number] for number in numbers}
        return Store(files, runs, self.has_extras, self.files_with_16_bit_colour & {*numbers})

    def runs_under(self, bounds: tuple[float, ...]) -> np.ndarray:
        """Return the runs with usable points that touch any bounds, however large."""
        corners = block_corners(self.runs)
        under = ((corners < bounds[2:]) & (corners + BLOCK > bounds[:2])).all(1)
        return self.runs[under & (self.runs[:, USABLE] > 0)]

    def runs_in(self, box: Box) -> np.ndarray:
        """Return the runs of the blocks that a tile's box touches."""
        west, south, east, north = box
        rows = np.arange(south // BLOCK, -(-north // BLOCK))[:, None] << 32
        spans = np.searchsorted(self._blocks, np.add(rows, [west // BLOCK, -(-east // BLOCK)]))
        return np.concatenate([self.runs[first:last] for first, last in spans.tolist()])

    def fetch(self, runs: np.ndarray, box: Box, corner: np.ndarray) -> Points:
        """Return the points of `runs` that lie within `box`, measured from `corner`."""
        records, runs = self._read(runs)
        chunks, runs[:, CHUNK] = np.unique(runs[:, CHUNK], return_inverse=True)
        xyz, flags = np.empty((len(records), 3), np.float32), np.empty(len(records), np.uint8)
        index = np.empty(len(records), np.int64)
        limits = (box - np.tile(corner, 2)) * _STEPS_PER_METRE
        extras = np.empty((len(records), records.shape[1] - 3), np.uint32)
        as_floats = records.view(np.float32)
        count = _decode_points(runs, corner, limits, records, as_floats, xyz, flags, index, extras)
        is_16_bit = np.isin(chunks >> CHUNK_BITS, [*self.files_with_16_bit_colour])
        colour_shifts = np.where(is_16_bit, np.uint16(8), np.uint16(0))
        extras_16 = extras[:count].view(np.uint16)
        roles, went_on = flags[:count] & _ROLE_MASK, flags[:count] >= _WENT_ON
        return Points(xyz[:count], roles, went_on, index[:count], chunks, extras_16, colour_shifts)

    def fetch_square(self, corner: np.ndarray, side: int) -> Points:
        """Return the points of a square, measured from its south-west corner."""
        box = (*corner.tolist(), *(corner + side).tolist())
        return self.fetch(self.runs_in(box), box, corner)

    @cached_property
    def _blocks(self) -> np.ndarray:
        return (self.runs[:, ROW] << 32) + self.runs[:, COLUMN]

    def _read(self, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Read the runs with few seeks. Return the records, and the runs' offsets in them."""
        order = np.lexsort((runs[:, START], runs[:, CHUNK]))
        files, starts, stops = runs[order, CHUNK] >> CHUNK_BITS, *runs[order][:, [START, STOP]].T
        offsets = np.r_[0, np.cumsum(stops - starts)]
        records, moved = np.empty((offsets[-1], 3 + 2 * self.has_extras), np.uint32), runs.copy()
        moved[order, START], moved[order, STOP] = offsets[:-1], offsets[1:]
        is_new_stretch = (files != np.roll(files, 1)) | (starts != np.roll(stops, 1))
        stretches = pairwise([*np.flatnonzero(is_new_stretch).tolist(), len(runs)])
        for number, spans in groupby(stretches, lambda span: files[span[0]]):
            with self.files[number].open("rb") as stream:
                for first, last in spans:
                    stream.seek(4 * records.shape[1] * starts[first])
                    read_into(stream, records[offsets[first] : offsets[last]])
        return records, moved


@serial
def _to_steps(metres: float) -> int:
    return int(np.rint((metres + NUDGE) * _STEPS_PER_METRE))


@serial
def _find_runs(
    xyz: np.ndarray, roles: np.ndarray, table: np.ndarray, runs: np.ndarray, run_of: np.ndarray
) -> int:
    """Make one run for each block, with the number of its points in STOP."""
    run_count, mask = 0, len(table) - 1
    for i in range(len(roles)):
        x, y = _to_steps(xyz[0, i]), _to_steps(xyz[1, i])
        column, row = x // _BLOCK_STEPS, y // _BLOCK_STEPS
        slot = (column + row * 40503) & mask
        while table[slot] >= 0 and (
            runs[table[slot], COLUMN] != column or runs[table[slot], ROW] != row
        ):
            slot = (slot + 7919) & mask
        if table[slot] < 0:
            table[slot], runs[run_count, COLUMN], runs[run_count, ROW] = run_count, column, row
            for counter in (STOP, USABLE, GROUND_POINTS, COVER):
                runs[run_count, counter] = 0
            run_count += 1
        run = run_of[i] = table[slot]
        usable = int(roles[i] != UNUSED)
        runs[run, STOP] += 1
        runs[run, USABLE] += usable
        runs[run, GROUND_POINTS] += (roles[i] == GROUND) | (roles[i] == WATER)
        cell = y % _BLOCK_STEPS * 8 // _BLOCK_STEPS * 8 + x % _BLOCK_STEPS * 8 // _BLOCK_STEPS
        runs[run, COVER] |= usable << cell
    return run_count


@serial
def _store_points(
    xyz: np.ndarray,
    flags: np.ndarray,
    extras: np.ndarray,
    start: int,
    run_of: np.ndarray,
    runs: np.ndarray,
    records: np.ndarray,
    as_floats: np.ndarray,
) -> None:
    for i in range(len(flags)):
        record = runs[run_of[i], STOP]
        runs[run_of[i], STOP] = record + 1
        x, y = _to_steps(xyz[0, i]), _to_steps(xyz[1, i])
        records[record, 0] = x % _BLOCK_STEPS | y % _BLOCK_STEPS << 16
        as_floats[record, 1] = xyz[2, i]
        records[record, 2] = start + i | int(flags[i]) << OFFSET_BITS
        for word in range(extras.shape[1]):
            records[record, 3 + word] = extras[i, word]


@serial
def _copy_runs(runs: np.ndarray, records: np.ndarray, copied: np.ndarray) -> tuple[int, int]:
    """Copy as many runs as fit. Return how many runs and how many points were copied."""
    count = 0
    for run in range(len(runs)):
        if count + runs[run, STOP] - runs[run, START] > len(copied):
            return run, count
        for record in range(runs[run, START], runs[run, STOP]):
            for word in range(records.shape[1]):
                copied[count, word] = records[record, word]
            count += 1
    return len(runs), count


@serial
def _decode_points(
    runs: np.ndarray,
    corner: np.ndarray,
    limits: np.ndarray,
    records: np.ndarray,
    as_floats: np.ndarray,
    xyz: np.ndarray,
    flags: np.ndarray,
    index: np.ndarray,
    extras: np.ndarray,
) -> int:
    count = 0
    west, south, east, north = limits[0], limits[1], limits[2], limits[3]
    for run in range(len(runs)):
        left = runs[run, COLUMN] * _BLOCK_STEPS - corner[0] * _STEPS_PER_METRE
        bottom = runs[run, ROW] * _BLOCK_STEPS - corner[1] * _STEPS_PER_METRE
        chunk = runs[run, CHUNK] << OFFSET_BITS
        for record in range(runs[run, START], runs[run, STOP]):
            packed_xy, packed_offset = np.int64(records[record, 0]), np.int64(records[record, 2])
            x, y = left + (packed_xy & 0xFFFF), bottom + (packed_xy >> 16)
            xyz[count, 0], xyz[count, 1] = x / _STEPS_PER_METRE, y / _STEPS_PER_METRE
            xyz[count, 2] = as_floats[record, 1]
            flags[count] = packed_offset >> OFFSET_BITS
            index[count] = chunk | packed_offset & OFFSET_MASK
            for word in range(extras.shape[1]):
                extras[count, word] = records[record, 3 + word]
            count += (west <= x) & (x < east) & (south <= y) & (y < north)
    return count
