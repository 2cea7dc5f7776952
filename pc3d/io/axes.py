"""Turning a cloud upright, if the file has another axis than Z up."""

import copy
from collections.abc import Iterable, Iterator

import laspy
import numpy as np

# For each axis that may be up: the file's axes that become x, y and z, and their signs. Each but
# -z is a rotation, so that the forest is not mirrored.
UP_AXES = {
    "z": ([0, 1, 2], [1, 1, 1]),
    "-z": ([0, 1, 2], [1, 1, -1]),  # depths, over the same map
    "y": ([0, 2, 1], [1, -1, 1]),
    "-y": ([0, 2, 1], [1, 1, -1]),
    "x": ([2, 1, 0], [-1, 1, 1]),
    "-x": ([2, 1, 0], [1, 1, -1]),
}

_ON_MAP = 100_000  # a larger coordinate is an easting or a northing, and no elevation
_MAP_STEP = 10_000  # the origin of a model on a map is taken to be a multiple of this

Batches = Iterable[laspy.ScaleAwarePointRecord]


def turn_upright(
    header: laspy.LasHeader, batches: Batches, up: str
) -> tuple[laspy.LasHeader, Iterator[laspy.ScaleAwarePointRecord]]:
    """Return the header and the batches of a cloud, with the axis `up` as Z."""
    order, signs = (np.array(values) for values in UP_AXES[up])
    centre, moved = ((header.mins + header.maxs) / 2)[order], np.zeros(3)
    if (level := order.argmax()) != 2:  # the file's Z becomes x or y
        if centre[level] > _ON_MAP:  # the file only has its columns in another order
            signs[level] = 1
        elif abs(centre[2]) > _ON_MAP:  # the model was put on the map while it lay on its side
            moved[level] = round(centre[2] / _MAP_STEP) * _MAP_STEP
            moved[2] = -signs[2] * moved[level]
    turned = copy.copy(header)
    turned.scales, turned.offsets = header.scales[order], header.offsets[order] * signs + moved
    corners = np.array([header.mins, header.maxs])[:, order] * signs + moved
    turned.mins, turned.maxs = corners.min(0), corners.max(0)

    def turn(batch: laspy.ScaleAwarePointRecord) -> laspy.ScaleAwarePointRecord:
        records = batch.array.copy()
        for name, source, sign in zip("XYZ", order, signs, strict=True):
            records[name] = batch.array["XYZ"[source]] * sign
        return laspy.ScaleAwarePointRecord(
            records, batch.point_format, turned.scales, turned.offsets
        )

    return turned, map(turn, batches)
