"""The one pass over the input, which fills the store and says what the cloud is."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import laspy
import numpy as np

from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.io.crs import Frame, frame_of
from pc3d.io.reading import Cloud
from pc3d.io.writing import Spool, Tally
from pc3d.profile import Profile
from pc3d.settings import InputOptions
from pc3d.survey.inspection import drop_strays, profile_of
from pc3d.survey.store import Store
from pc3d.voxels import FREE, GROUND, UNUSED, WATER

_PIECE = 125_000  # points; a thread's share of a batch
_FARTHEST = 1e9  # metres from the origin; no map is this large


@dataclass(frozen=True)
class Survey:
    store: Store
    frame: Frame
    objection: str | None  # why it cannot be worked on
    profile: Profile
    tally: Tally
    classes: np.ndarray  # of each point, as the input has them
    strays: int  # points far from all the rest, which the store leaves out


def scan(
    cloud: Cloud, options: InputOptions, workers: int, spool: Spool | None, strict: bool
) -> Survey:
    """If `strict`, a cloud that is not in metres is refused before the rest of it is read."""
    count = cloud.header.point_count
    store, classes = Store(count), np.empty(count, np.uint8)
    role_of = np.full(256, FREE, np.uint8)
    role_of[list(options.ignore_classes)] = UNUSED
    # Ground and water show where the terrain is, even when they cannot be trees.
    role_of[2] = GROUND if role_of[2] == FREE else WATER
    role_of[9] = FREE if role_of[9] == FREE else WATER

    def take(
        batch: laspy.ScaleAwarePointRecord, start: int, offset: int
    ) -> tuple[np.ndarray, Tally]:
        piece = batch[offset : offset + _PIECE]
        xyz, codes = _coordinates(piece), np.asarray(piece.classification)
        returns = np.bincount(piece.return_number, minlength=16)
        split = max(np.count_nonzero(np.asarray(piece.number_of_returns) > 1), returns[2:].sum())
        tally = Tally(xyz.min(1), xyz.max(1), returns, int(split))
        if max(-tally.low.min(), tally.high.max()) > _FARTHEST:
            raise Pc3dError(
                f"{cloud.name}: its coordinates are beyond any map; the file is damaged"
            )
        classes[start + offset : start + offset + len(piece)] = codes
        roles = np.where(piece.withheld, np.uint8(UNUSED), role_of.take(codes))
        return store.add(start + offset, xyz, roles), tally

    frame, objection = frame_of(cloud.header, np.empty((0, 3)), options.crs, options.units), None
    pieces: list[tuple[np.ndarray, Tally]] = []
    start = 0
    with ThreadPoolExecutor(workers) as pool:
        for batch in cloud.batches:
            if not start:
                first = _coordinates(batch[:: len(batch) // 5000 + 1]).T
                frame = frame_of(cloud.header, first, options.crs, options.units)
                objection = frame.objection(np.median(first, axis=0))
                if objection and strict:
                    raise Pc3dError(f"{cloud.name}: {objection}")
            taken = pool.map(partial(take, batch, start), range(0, len(batch), _PIECE))
            if spool:
                spool.add(batch.array)
            pieces += taken
            start += len(batch)
            progress.report("Reading", start / count)

    store.close([runs for runs, _ in pieces])
    tallies = [tally for _, tally in pieces] or [Tally(np.zeros(3), np.zeros(3), np.zeros(16, int))]
    tally = Tally(
        np.min([one.low for one in tallies], axis=0),
        np.max([one.high for one in tallies], axis=0),
        np.sum([one.returns for one in tallies], axis=0),
        sum(one.split for one in tallies),
    )
    strays = drop_strays(store)
    return Survey(
        store,
        frame,
        objection,
        profile_of(store, bool(tally.split > 0.01 * count)),
        tally,
        classes,
        strays,
    )


def _coordinates(records: laspy.ScaleAwarePointRecord) -> np.ndarray:
    xyz = np.empty((3, len(records)))
    for axis, name in enumerate("XYZ"):
        np.multiply(records.array[name], records.scales[axis], out=xyz[axis])
        xyz[axis] += records.offsets[axis]
    return xyz
