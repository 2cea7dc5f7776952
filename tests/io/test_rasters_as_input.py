import numpy as np
import pytest
import rasterio

import pc3d
from tests.helpers import CORNER, TREES, closed_canopy, share_found, slope, write_las

FOOT = 0.3048


def heights(cell=0.5):
    """North-up cones, and the x and y of each cell from the corner."""
    y, x = (np.indices((round(48 / cell),) * 2) + 0.5) * cell
    y = y[::-1]
    out = np.hypot(x[..., None] - TREES[:, 0], y[..., None] - TREES[:, 1]) / TREES[:, 3]
    return np.where(out < 1, TREES[:, 2] * (1 - 0.5 * out), 0).max(2), x, y


def write(path, values, cell=0.5, driver="GTiff", dtype="float32", nodata=None, **band):
    values = np.reshape(values, (-1, *values.shape[-2:]))
    transform = rasterio.Affine(cell, 0, CORNER[0], 0, -cell, CORNER[1] + cell * values.shape[1])
    shape = values.shape[::-1]
    with rasterio.open(path, "w", driver, *shape, "EPSG:32632", transform, dtype, nodata) as raster:
        raster.write(values.astype(dtype))
        for name, value in band.items():
            setattr(raster, name, [value])
    return path


VARIANTS = {
    "feet": lambda path, z: write(path, z / FOOT, units="ft"),
    "scaled integers": lambda path, z: write(path, np.rint(100 * z), dtype="int16", scales=0.01),
    "a surface in centimetres": lambda path, z: write(
        path, 100 * (z + 400 + slope(*heights()[1:])), units="cm"
    ),
    "millimetres, with undeclared no data": lambda path, z: write(
        path, np.where(z, 1000 * z, 65_535), units="mm"
    ),
    "no data in gaps": lambda path, z: write(path, np.where(z, z, -9999), nodata=-9999),
    "undeclared no data": lambda path, z: write(path, np.where(z, z, -3.4e38)),
    "NaN in gaps": lambda path, z: write(path, np.where(z, z, np.nan)),
    "Esri text": lambda path, z: write(path.with_suffix(".asc"), z, driver="AAIGrid"),
    "a surface on a hill": lambda path, z: write(path, z + 300 + slope(*heights()[1:])),
    "a surface of low land": lambda path, z: write(path, z + 4 + 0.01 * heights()[1]),
}


@pytest.mark.parametrize("cell", [0.1, 0.5, 1])
def test_a_canopy_height_model_gives_its_trees(tmp_path, run, cell):
    done = run("segment", write(tmp_path / "chm.tif", heights(cell)[0], cell), "-o", "out")
    assert done.exit_code == 0 and "Trees    5 " in done.stdout, done.output
    trees = pc3d.segment(tmp_path / "chm.tif").trees.sort_values("x")
    expected = TREES[np.argsort(TREES[:, 0])]
    np.testing.assert_allclose(
        trees[["x", "y"]] - CORNER[:2], expected[:, :2], atol=cell / 2 + 0.01
    )
    np.testing.assert_allclose(trees["crown_diameter_m"], 2 * expected[:, 3], rtol=0.25)


@pytest.mark.parametrize("variant", VARIANTS)
def test_other_ways_to_save_it_give_the_same_trees(tmp_path, variant):
    clean = pc3d.segment(write(tmp_path / "clean.tif", heights()[0])).trees
    trees = pc3d.segment(VARIANTS[variant](tmp_path / "other.tif", heights()[0])).trees
    assert len(trees) == len(TREES) and share_found(clean, trees, across=0.8, up=0.3) == 1


def test_a_closed_canopy_is_not_taken_for_terrain(tmp_path):
    xyz = closed_canopy() - CORNER
    chm = np.zeros((60, 60))
    np.maximum.at(chm, tuple(xyz[:, :2].astype(int).T), xyz[:, 2] - slope(*xyz.T[:2]))
    lattice = np.c_[np.indices(chm.shape).reshape(2, -1).T + 0.5 + CORNER[:2], chm.ravel()]
    for source in write(tmp_path / "chm.tif", chm, 1), write_las(tmp_path / "chm.laz", lattice):
        result = pc3d.segment(source)
        assert len(result.trees) > 50 and result.trees["height_m"].between(15, 26.1).all()
        assert "If they are elevations" in " ".join(result.run["notes"])


def test_a_folder_of_raster_tiles_is_one_survey(tmp_path):
    whole = write(tmp_path / "whole.tif", heights()[0])
    (tmp_path / "tiles").mkdir()
    is_west = heights()[1] < 24
    for name, has_data in ("west", is_west), ("east", ~is_west):
        write(tmp_path / f"tiles/{name}.tif", np.where(has_data, heights()[0], np.nan))
    trees = pc3d.segment(tmp_path / "tiles").trees
    assert len(trees) == len(TREES) and share_found(pc3d.segment(whole).trees, trees, 0.8) == 1


def test_a_photo_or_a_damaged_raster_is_refused(tmp_path):
    photo = write(tmp_path / "photo.tif", np.stack([heights()[0]] * 3), dtype="uint8")
    with pytest.raises(pc3d.Pc3dError, match=r"photo.tif: .*not heights.*--ortho"):
        pc3d.segment(photo)
    whole = write(tmp_path / "cut.tif", heights()[0])
    whole.write_bytes(whole.read_bytes()[:9000])
    with pytest.raises(pc3d.Pc3dError, match=r"cut.tif: .*damaged"):
        pc3d.segment(whole)
