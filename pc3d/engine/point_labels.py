"""The last pass over a file: its points' labels, in their first order, and the labelled file."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyproj

from cuda_ops.kernel import serial
from pc3d import progress
from pc3d.engine.merge import Ids
from pc3d.engine.scan import CLASSES, Scanned, replay
from pc3d.engine.store import PLACE, PLACE_BITS, SLAB_BITS
from pc3d.engine.workspace import fill, making, read_arrays
from pc3d.errors import Pc3dError
from pc3d.io.reading import Cloud, open_cloud
from pc3d.io.writing import AddedFields, PointStatistics, write_points
from pc3d.point_classes import GROUND_CLASS, KEPT, NOISE


@dataclass(frozen=True)
class Labelling:
    scanned: Scanned
    number: int  # of the input
    tiles: dict[int, list[Ids]]  # by slab
    untaken: int  # the class of a point that no tile took
    stride: int = 1  # every so many points are written

    def slabs(self) -> Iterator[AddedFields]:
        """Each is valid until the next."""
        size = max(self.scanned.slabs, default=0)
        arrays = [np.empty(size, kind) for kind in ("u1", "u1", "f4", "i4")]
        with (self.scanned.folder / CLASSES).open("rb") as stream:
            for key, count in enumerate(self.scanned.slabs, self.number << SLAB_BITS):
                given, found, heights, ids = (one[:count] for one in arrays)
                found[:], heights[:], ids[:] = self.untaken, np.nan, 0
                for tile in self.tiles.get(key, ()):
                    (labelled,) = read_arrays(tile.tile, [str(key)])
                    _scatter(
                        labelled,
                        np.append(tile.read(), np.int32(0)),
                        found,
                        heights.view("i4"),
                        ids,
                    )
                _reclassify(fill(stream, given), found)
                yield {"classes": given, "treeID": ids, "HeightAboveGround": heights}


def finish_file(
    labelling: Labelling, path: Path | None, fields: list[str], crs: pyproj.CRS | None
) -> Counter[str]:
    """Write the labelled file, if it has a path. Returns how many points are ground and noise."""
    counts, scanned = Counter[str](), labelling.scanned

    def counted() -> Iterator[AddedFields]:
        for added in labelling.slabs():
            classes = added["classes"]
            counts["ground_points"] += int(np.count_nonzero(classes == GROUND_CLASS))
            counts["noise_points"] += int(np.count_nonzero((classes == NOISE) | (classes == 18)))
            yield added

    if path is None:
        for _ in counted():
            pass
        return counts
    with open_cloud(scanned.heading.given, scanned.batch) as cloud, making(path) as draft:
        if cloud.header.point_count != scanned.heading.count:
            raise Pc3dError(f"{scanned.heading.given.name}: the file changed during the run")
        batches = _beside(replay(cloud, scanned), counted(), scanned.heading.count)
        tally = scanned.tally
        if labelling.stride > 1:
            cloud, tally, batches = _thinned(cloud, tally, batches, labelling.stride)
        write_points(draft, cloud, tally, fields, batches, crs)
    return counts


def _thinned(
    cloud: Cloud,
    tally: PointStatistics,
    batches: Iterator[tuple[np.ndarray, AddedFields]],
    stride: int,
) -> tuple[Cloud, PointStatistics, Iterator[tuple[np.ndarray, AddedFields]]]:
    """The few points that are left are held, so that the header can count them."""
    parts = [
        (records[::stride].copy(), {name: one[::stride].copy() for name, one in added.items()})
        for records, added in batches
    ]
    header, bits = cloud.header.copy(), 7 if cloud.header.point_format.id < 6 else 15
    numbers = np.concatenate([np.empty(0, np.uint8), *(one[:, 14] & bits for one, _ in parts)])
    header.point_count, returns = len(numbers), np.bincount(numbers, minlength=16)
    return replace(cloud, header=header), replace(tally, returns=returns), iter(parts)


def _beside(
    batches: Iterator[np.ndarray], slabs: Iterator[AddedFields], count: int
) -> Iterator[tuple[np.ndarray, AddedFields]]:
    """A slab is a whole number of batches."""
    done = 0
    for added in slabs:
        start = 0
        while start < len(added["classes"]):
            records = next(batches)
            yield records, {name: one[start : start + len(records)] for name, one in added.items()}
            start, done = start + len(records), done + len(records)
            progress.report("Writing", done / count)


@serial
def _scatter(
    labelled: np.ndarray,
    id_of: np.ndarray,
    classes: np.ndarray,
    heights: np.ndarray,
    ids: np.ndarray,
) -> None:
    for i in range(len(labelled)):
        at = labelled[i, 0] & PLACE
        classes[at], heights[at] = labelled[i, 0] >> PLACE_BITS, labelled[i, 1]
        ids[at] = id_of[labelled[i, 2]]


@serial
def _reclassify(classes: np.ndarray, found: np.ndarray) -> None:
    for i in range(len(classes)):
        rewritten = (classes[i] <= GROUND_CLASS) & (found[i] != KEPT)
        classes[i] = found[i] if rewritten else classes[i]
