import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from pc3d.canopy import model_canopy
from pc3d.grid import NUDGE, Raster, dilate, group_argmax, smooth
from pc3d.voxels import voxelize
from tests.helpers import in_blocks


def test_filters_match_scipy():
    values = np.random.default_rng(0).random((20, 30), np.float32)
    np.testing.assert_array_equal(dilate(values, 2), ndimage.maximum_filter(values, 5))
    blur = np.outer([1, 2, 1], [1, 2, 1]) / 16
    np.testing.assert_allclose(smooth(values), ndimage.convolve(values, blur), rtol=1e-5)


def test_a_plane_is_interpolated_exactly_up_to_the_border():
    y, x = (np.mgrid[:16, :16] + 0.5) * 2
    points = np.random.default_rng(0).uniform(0, 32, (500, 3)).astype(np.float32)
    values = Raster((3 + x - 2 * y).astype(np.float32), 2.0).bilinear(points)
    np.testing.assert_allclose(values, 3 + points[:, 0] - 2 * points[:, 1], atol=1e-4)


def test_group_argmax_marks_empty_groups():
    assert group_argmax(np.int32([2, 0, 2]), 4, np.float32([-1, -5, -3])).tolist() == [1, -1, 0, -1]


@pytest.mark.parametrize("seed", range(4))
def test_thinning_matches_a_group_by(seed):
    rng = np.random.default_rng(seed)
    points = in_blocks(rng.uniform([14, 14, -2], [19, 19, 2], (4000, 3)))
    kinds = rng.integers(0, 2, 4000, np.uint8)
    voxels = voxelize(points, np.ones(4000, np.float32), (0.5, 1), kinds)
    groups = pd.Series(points[:, 2]).groupby(
        [*np.floor((points + np.array([0, 0, NUDGE])) / [0.5, 0.5, 1]).T, kinds], sort=False
    )
    assert (voxels.point_voxels == groups.ngroup()).all()
    assert (voxels.top == groups.idxmax()).all() and (voxels.bottom == groups.idxmin()).all()
    assert (voxels.weight == groups.size()).all()


def test_the_canopy_model_fills_pits_but_not_gaps():
    y, x = np.mgrid[5:15:0.5, 5:15:0.5].reshape(2, -1) + 0.25
    points = np.c_[x, y, np.where((x == 7.25) & (y == 7.25), 3, 20)].astype(np.float32)
    points = points[np.hypot(x - 12, y - 12) > 1.5]
    chm = model_canopy(points, np.ones(len(points), np.float32), (32, 32), 0.5, 0.5).chm.values
    assert chm[14, 14] == 20 and chm[24, 24] == 0
