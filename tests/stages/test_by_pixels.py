import numpy as np
import pytest
import rasterio

import pc3d
from tests.helpers import CORNER, TREES, write_las
from tests.pictures import BLUE, GROUND, MIDDLE, mask_model, write_ortho


@pytest.fixture
def ortho(tmp_path):
    """Of the plot: its first tree is an oak, its second an ash, and its last off the picture."""
    rows, columns = np.indices((480, 480)) / 10
    rgb = np.full((480, 480, 3), GROUND, np.uint8)
    for (x, y, _, radius), colour in zip(TREES, (MIDDLE, BLUE), strict=False):
        rgb[np.hypot(columns - x, 48 - rows - y) < radius] = colour
    rgb[:260, 260:] = 0
    place = rasterio.Affine(0.1, 0, CORNER[0], 0, -0.1, CORNER[1] + 48)
    return write_ortho(tmp_path / "ortho.tif", rgb, transform=place)


@pytest.mark.parametrize(("kind", "pixel"), [("species", 0.1), ("health", 0.3), ("species", None)])
def test_a_mask_model_labels_each_tree_by_its_pixels(plot, ortho, tmp_path, kind, pixel):
    options = {"ortho": ortho, "ortho_shift": "0,0", "crowns": "none", "health": "none"}
    options[kind] = mask_model(tmp_path / "model", pixel_m=pixel)
    trees = pc3d.segment(plot, **options).trees.sort_values("x")
    assert trees[kind].fillna("").tolist() == ["oak", "other", "ash", "", "other"]
    assert trees[f"{kind}_confidence"].min() > 0.7
    tiled = pc3d.segment(plot, tile_size=20, **options).trees.sort_values("x")
    assert tiled[[kind, f"{kind}_confidence"]].equals(trees[[kind, f"{kind}_confidence"]])


def test_a_mask_model_needs_imagery(plot, tmp_path):
    with pytest.raises(pc3d.Pc3dError, match="needs imagery"):
        pc3d.segment(plot, species=mask_model(tmp_path / "model"))


def test_an_empty_cloud_has_the_same_columns(plot, ortho, tmp_path):
    empty = write_las(tmp_path / "empty.laz", np.empty((0, 3)))
    options = {"ortho": [ortho, ortho], "species": mask_model(tmp_path / "model")}
    assert [*pc3d.segment(empty, **options).trees] == [*pc3d.segment(plot, **options).trees]
