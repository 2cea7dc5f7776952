"""Measuring the colour of each crown, from the pixels in which it is visible from above."""

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import Raster
from pc3d.vision.picture import Picture

COLUMNS = {
    **{
        band: f"The mean {band} value of the crown's sunlit pixels, from 0 to 255. If few pixels "
        "are sunlit, all are used. This column needs imagery."
        for band in ("red", "green", "blue")
    },
    "gcc": "The green chromatic coordinate: green / (red + green + blue).",
    "exg": "The excess green index: (2 green - red - blue) / (red + green + blue).",
    "ngrdi": "The normalised green-red difference index: (green - red) / (green + red).",
    "sunlit_share": "The share of the crown's pixels that are sunlit. A pixel is sunlit if it is "
    "more than half as bright as the 90th percentile of the imagery.",
    "pixel_coverage": "The share of the crown that the imagery shows, which is 0 for understory "
    "trees. If the share is below 0.5, the other colour columns are blank.",
}

MIN_COVERAGE = 0.5  # the share of a crown that the picture must show for the crown to get a colour

_MIN_SUNLIT_SHARE = 0.1  # a crown with less sun gets the mean colour of all its pixels
_BRIGHT_PERCENTILE = 90  # a pixel is sunlit if it is half as bright as this percentile


def sunlit_level(pictures: list[Picture]) -> int:
    """Return the sum of red, green and blue above which a pixel counts as sunlit."""
    sums = [picture.rgba[picture.valid][:, :3].sum(1) for picture in pictures]
    return int(np.percentile(np.concatenate([np.zeros(1), *sums]), _BRIGHT_PERCENTILE) / 2)


def measure_colours(
    picture: Picture, owners: Raster, trees: np.ndarray, sunlit: int
) -> dict[str, np.ndarray]:
    """Return the colour columns of `trees`. `owners` has the tree visible in each cell, or -1."""
    sums = np.zeros((max(owners.values.max(), trees.max(initial=0)) + 1, 3, 4))
    _sum_pixels(picture.rgba, owners.values, round(owners.cell / picture.cell), sunlit, sums)
    missing, shaded, lit = sums[trees].transpose(1, 0, 2)
    visible = shaded[:, 3] + lit[:, 3]
    coverage = visible / (visible + missing[:, 3]).clip(1)
    is_covered = coverage >= MIN_COVERAGE
    sunlit_share = np.where(is_covered, lit[:, 3] / visible.clip(1), np.nan)
    used = np.where(sunlit_share[:, None] >= _MIN_SUNLIT_SHARE, lit, lit + shaded)
    red, green, blue = np.where(is_covered, (used[:, :3] / used[:, 3:].clip(1)).T, np.nan)
    total = (red + green + blue).clip(1)
    return {
        "red": red,
        "green": green,
        "blue": blue,
        "gcc": green / total,
        "exg": (2 * green - red - blue) / total,
        "ngrdi": (green - red) / (green + red).clip(1),
        "sunlit_share": sunlit_share,
        "pixel_coverage": coverage,
    }


@serial
def _sum_pixels(
    rgba: np.ndarray, owners: np.ndarray, step: int, sunlit: int, sums: np.ndarray
) -> None:
    """Sum red, green, blue and the count of pixels, by tree and by missing, shaded or sunlit."""
    for row in range(len(rgba)):
        for cell in range(owners.shape[1]):
            tree = owners[row // step, cell]
            for column in range(cell * step, (cell + 1) * step if tree >= 0 else 0):
                total = np.int32(rgba[row, column, 0]) + rgba[row, column, 1] + rgba[row, column, 2]
                light = (rgba[row, column, 3] == 255) * (1 + (total > sunlit))
                for band in range(3):
                    sums[tree, light, band] += rgba[row, column, band]
                sums[tree, light, 3] += 1
