"""Putting the tiles' results for each point back into the order of the input files."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from pc3d.engine.merge import TileIds
from pc3d.engine.scan import CLASSES_FILE, ScannedFile
from pc3d.engine.stage import Job
from pc3d.engine.store import CHUNK_BITS, OFFSET_BITS, OFFSET_MASK
from pc3d.engine.workspace import read_arrays, read_into
from pc3d.io.las_writer import AddedFields
from pc3d.point_classes import GROUND_CLASS, KEPT, NOISE


@dataclass(frozen=True)
class FileLabels:
    """The class, tree and height of each point of one input file, read from the finished tiles."""

    file: ScannedFile
    number: int  # of the input
    tiles: dict[int, list[TileIds]]  # by chunk
    default_class: int  # of a point that is in no tile

    def chunks(self) -> Iterator[AddedFields]:
        """Yield the fields chunk by chunk. The arrays of one chunk are reused for the next."""
        size = max(self.file.chunk_sizes, default=0)
        buffers = [np.empty(size, dtype) for dtype in ("u1", "u1", "f4", "i4")]
        with (self.file.folder / CLASSES_FILE).open("rb") as stream:
            for key, count in enumerate(self.file.chunk_sizes, self.number << CHUNK_BITS):
                classes, new_classes, heights, ids = (buffer[:count] for buffer in buffers)
                new_classes[:], heights[:], ids[:] = self.default_class, np.nan, 0
                for tile in self.tiles.get(key, ()):
                    (packed,) = read_arrays(tile.tile_path, [str(key)])
                    id_of_label = np.append(tile.read(), np.int32(0))  # a label of -1 takes the 0
                    _unpack(packed, id_of_label, new_classes, heights.view("i4"), ids)
                _reclassify(read_into(stream, classes), new_classes)
                yield {"classes": classes, "treeID": ids, "HeightAboveGround": heights}


def labels_by_file(job: Job) -> list[FileLabels]:
    """Return the labels of each input file of a job whose tiles are merged."""
    # If every tile of the survey has run, a point that is in no tile is a stray.
    default_class = NOISE if job.area is None and not job.merged.failures else KEPT
    return [
        FileLabels(file, number, job.merged.tiles_by_chunk.get(number, {}), default_class)
        for number, file in job.survey.files.items()
    ]


@serial
def _unpack(
    packed: np.ndarray,
    id_of_label: np.ndarray,
    classes: np.ndarray,
    heights: np.ndarray,
    ids: np.ndarray,
) -> None:
    for i in range(len(packed)):
        offset = packed[i, 0] & OFFSET_MASK
        classes[offset], heights[offset] = packed[i, 0] >> OFFSET_BITS, packed[i, 1]
        ids[offset] = id_of_label[packed[i, 2]]


@serial
def _reclassify(classes: np.ndarray, new_classes: np.ndarray) -> None:
    """Replace only the classes 0, 1 and 2, so that the user's other classes survive."""
    for i in range(len(classes)):
        is_replaced = (classes[i] <= GROUND_CLASS) & (new_classes[i] != KEPT)
        classes[i] = new_classes[i] if is_replaced else classes[i]
