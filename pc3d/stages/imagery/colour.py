"""Each crown's colour, from the pixels in which it is seen from above."""

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import Raster
from pc3d.vision.picture import Picture

COLUMNS = {
    "red": "With imagery: the mean, 0 to 255, of its sunlit pixels, or of all if few are.",
    "green": "Likewise.",
    "blue": "Likewise.",
    "gcc": "Green chromatic coordinate: green over the sum of the three.",
    "exg": "Excess green: twice green less red and blue, over that sum.",
    "ngrdi": "Green less red, over their sum.",
    "sunlit_share": "Of its pixels, those over half as bright as the imagery's brightest tenth.",
    "pixel_coverage": "The share of its crown that the imagery shows; 0 for understory. Under a "
    "half, the other colour columns are blank.",
}

MIN_COVERAGE = 0.5  # of a crown in the picture


def sunlit_level(pictures: list[Picture]) -> int:
    """The sum of red, green and blue above which a pixel is in the sun."""
    sums = np.concatenate([np.zeros(1), *(one.rgba[one.valid][:, :3].sum(1) for one in pictures)])
    return int(np.percentile(sums, 90) / 2)


def measure_colours(
    picture: Picture, owners: Raster, trees: np.ndarray, sunlit: int
) -> dict[str, np.ndarray]:
    """`owners` has the tree that is seen in each cell, or -1."""
    sums = np.zeros((max(owners.values.max(), trees.max(initial=0)) + 1, 3, 4))
    _add_up(picture.rgba, owners.values, round(owners.cell / picture.cell), sunlit, sums)
    missing, shaded, lit = sums[trees].transpose(1, 0, 2)
    seen = shaded[:, 3] + lit[:, 3]
    coverage = seen / (seen + missing[:, 3]).clip(1)
    share = np.where(coverage >= MIN_COVERAGE, lit[:, 3] / seen.clip(1), np.nan)
    used = np.where(share[:, None] >= 0.1, lit, lit + shaded)
    red, green, blue = (used[:, :3] / used[:, 3:].clip(1)).T + 0 * share
    total = (red + green + blue).clip(1)
    return {
        "red": red,
        "green": green,
        "blue": blue,
        "gcc": green / total,
        "exg": (2 * green - red - blue) / total,
        "ngrdi": (green - red) / (green + red).clip(1),
        "sunlit_share": share,
        "pixel_coverage": coverage,
    }


@serial
def _add_up(rgba: np.ndarray, owners: np.ndarray, step: int, sunlit: int, sums: np.ndarray) -> None:
    """By tree, and by missing, shaded or sunlit: the three colours and the count."""
    for row in range(len(rgba)):
        for column in range(owners.shape[1]):
            tree = owners[row // step, column]
            for at in range(column * step, (column + 1) * step if tree >= 0 else 0):
                total = np.int32(rgba[row, at, 0]) + rgba[row, at, 1] + rgba[row, at, 2]
                kind = (rgba[row, at, 3] == 255) * (1 + (total > sunlit))
                for band in range(3):
                    sums[tree, kind, band] += rgba[row, at, band]
                sums[tree, kind, 3] += 1
