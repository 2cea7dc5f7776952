import laspy
import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image
from rasterio.warp import Resampling, calculate_default_transform, reproject

import pc3d
from pc3d.grid import Raster
from pc3d.methods.base import Labels
from pc3d.methods.cleanup import clean_up
from pc3d.stages.imagery.colour import measure_colours
from pc3d.stages.imagery.refinement import refine_crowns
from pc3d.vision.picture import Picture
from tests.helpers import CORNER, canopy_of, make_las, rewrite_raster, with_truth

COLOURS = ["red", "green", "blue"]


def segment(folder, ortho, **options):
    return pc3d.segment(folder / "forest.laz", ortho=ortho, **{"crowns": "none", **options})


@pytest.fixture(scope="module")
def clean(pictured):
    return segment(pictured, pictured / "forest.tif")


def test_each_canopy_tree_has_its_own_colour_and_health(clean, pictured):
    trees = with_truth(clean.trees, pictured)
    dead = trees["status"] == "dead"
    assert trees["gcc"][dead].quantile(0.9) < trees["gcc"][~dead].quantile(0.1)
    assert (trees["health"][~dead] == "alive").mean() > 0.9
    assert (trees["health"][dead] == "dead_or_leafless").mean() > 0.6
    assert (trees["pixel_coverage"] > 0.9).all() and clean.run["imagery"]["health"] == "health"
    assert not clean.run["notes"]


def test_a_hidden_tree_has_no_colour_and_no_health(tmp_path):
    pc3d.simulate(tmp_path, stand="layered", density=25, size=60, seed=2, ortho=True)
    trees = pc3d.segment(tmp_path / "forest.laz", ortho=tmp_path / "forest.tif").trees
    under = trees.query("layer == 'understory'")
    assert len(under) and under[[*COLOURS, "health"]].isna().all(axis=None)
    assert not under["pixel_coverage"].any()


@pytest.mark.parametrize("seed", range(3))
def test_colours_match_a_loop_over_trees(seed):
    rng = np.random.default_rng(seed)
    rgba, owners = (
        rng.integers(0, 256, (16, 24, 4), np.uint8),
        rng.integers(-1, 3, (4, 6), np.int32),
    )
    rgba[..., 3] = 255 * (rng.random((16, 24)) < 0.8)
    colours = measure_colours(Picture(rgba, 0.125), Raster(owners, 0.5), np.arange(3), 300)
    for tree in np.unique(owners[owners >= 0]):
        pixels = rgba[owners.repeat(4, 0).repeat(4, 1) == tree]
        visible = pixels[pixels[:, 3] > 0, :3]
        lit = visible[visible.sum(1) > 300]
        wanted = *lit.mean(0), len(lit) / len(visible), len(visible) / len(pixels)
        got = [colours[name][tree] for name in (*COLOURS, "sunlit_share", "pixel_coverage")]
        np.testing.assert_allclose(got, wanted)


def in_another_system(source, target):
    with rasterio.open(source) as raster:
        size = raster.width, raster.height
        placed, width, height = calculate_default_transform(raster.crs, 4326, *size, *raster.bounds)
        with rasterio.open(target, "w", "GTiff", width, height, 3, 4326, placed, "uint8") as out:
            bands = (rasterio.band(file, [1, 2, 3]) for file in (raster, out))
            reproject(*bands, resampling=Resampling.bilinear)
    return target


def finer(source, target):
    placed = rasterio.Affine(0.1 / 3, 0, CORNER[0], 0, -0.1 / 3, CORNER[1] + 90)
    return rewrite_raster(source, target, lambda v: v.repeat(3, 1).repeat(3, 2), transform=placed)


FORMS = {
    "16 bits": lambda *paths: rewrite_raster(*paths, lambda v: v * np.uint16(257)),
    "floats": lambda *paths: rewrite_raster(*paths, lambda v: v / np.float32(255)),
    "infrared": lambda *paths: rewrite_raster(*paths, lambda v: np.r_[v, v[1:2] // 2 + 1]),
    "finer": finer,
    "degrees": in_another_system,
    "no system": lambda *paths: rewrite_raster(*paths, crs=None),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_orthophoto_gives_the_same_colours(clean, pictured, tmp_path, form):
    trees = segment(pictured, FORMS[form](pictured / "forest.tif", tmp_path / "a.tif")).trees
    assert abs(trees[COLOURS] - clean.trees[COLOURS]).median().max() < 2
    assert (trees["health"].fillna("") == clean.trees["health"].fillna("")).mean() > 0.95


@pytest.mark.parametrize("gap", ["alpha", "nodata", "black", "white", "nan", "huge", "cropped"])
def test_crowns_that_it_does_not_cover_are_blank(clean, pictured, tmp_path, gap):
    def change(values):
        if gap == "alpha":
            return np.r_[
                values, np.broadcast_to(np.uint8(255) * (np.arange(900) < 450), (1, 900, 900))
            ]
        values = values.astype(np.float32) if gap in ("nan", "huge") else values
        values[..., 450:] = {"nodata": 7, "white": 255, "nan": np.nan, "huge": 3e38}.get(gap, 0)
        return values[..., :450] if gap == "cropped" else values

    nodata = {"nodata": 7, "alpha": 0}.get(gap)
    path = rewrite_raster(pictured / "forest.tif", tmp_path / "a.tif", change, nodata=nodata)
    trees = segment(pictured, path).trees
    east, west = trees["xmin"] > CORNER[0] + 45, trees["xmax"] < CORNER[0] + 44
    assert trees[east][[*COLOURS, "health"]].isna().all(axis=None)
    assert abs(trees[COLOURS] - clean.trees[COLOURS])[west].median().max() < 2


@pytest.mark.parametrize("shift", [(1, 0), (-1.5, 2.2), (0.6, -3)])
def test_an_orthophoto_that_lies_off_is_moved_back(clean, pictured, tmp_path, shift):
    path = rewrite_raster(pictured / "forest.tif", tmp_path / "a.tif", shift=shift)
    result = segment(pictured, path)
    measured = result.run["imagery"]["pictures"][0]["shift_m"]
    assert np.hypot(*np.add(measured, shift)) < 0.45 and "was moved" in result.run["notes"][0]
    shifted = segment(pictured, path, ortho_shift=f"{-shift[0]},{-shift[1]}").trees
    assert abs(shifted[COLOURS] - clean.trees[COLOURS]).max(axis=None) < 0.5


def test_what_is_no_orthophoto_of_this_place_is_refused(pictured, tmp_path):
    source, path = pictured / "forest.tif", tmp_path / "a.tif"
    with pytest.raises(pc3d.Pc3dError, match=r"x 509000 to 509090.*x 500000 to 500090"):
        segment(pictured, rewrite_raster(source, path, shift=(9000, 0)))
    with pytest.raises(pc3d.Pc3dError, match="1 band"):
        segment(pictured, rewrite_raster(source, path, lambda values: values[:1]))


def test_coarse_imagery_gives_colour_and_no_health(pictured, tmp_path):
    placed = rasterio.Affine(0.5, 0, CORNER[0], 0, -0.5, CORNER[1] + 90)
    path = tmp_path / "a.tif"
    rewrite_raster(pictured / "forest.tif", path, lambda v: v[:, 2::5, 2::5], transform=placed)
    result = segment(pictured, path)
    assert "gcc" in result.trees and "health" not in result.trees
    assert "too coarse" in str(result.run["notes"])
    with pytest.raises(pc3d.Pc3dError, match=r"pixels of 0\.1 m"):
        segment(pictured, path, health="health")
    with pytest.raises(pc3d.Pc3dError, match="needs imagery"):
        segment(pictured, None, health="health")


@pytest.mark.parametrize("scale", [0, 1, 257])
def test_the_clouds_own_colour_serves(clean, pictured, scale):
    xyz = laspy.read(pictured / "forest.laz").xyz
    with rasterio.open(pictured / "forest.tif") as raster:
        rows, columns = rasterio.transform.rowcol(raster.transform, *xyz.T[:2])
        colours = raster.read()[:, rows.clip(0, 899), columns.clip(0, 899)] * np.uint16(scale)
    trees = pc3d.segment(
        make_las(xyz, point_format=2, **dict(zip(COLOURS, colours, strict=True)))
    ).trees
    assert ("red" in trees) == bool(scale) and "health" not in trees
    if scale:
        both = trees.merge(clean.trees, on=["x", "y"])
        assert abs(both["gcc_x"] - both["gcc_y"]).median() < 0.005


def test_the_cut_changes_neither_crowns_nor_labels(pictured):
    options = {"ortho": pictured / "forest.tif", "crowns": "crowns"}
    whole, cut = (
        pc3d.segment(pictured / "forest.laz", tile_size=s, **options).trees for s in (200, 40)
    )
    same = whole.merge(cut, on=["x", "y", "crown_area_m2", "health"])
    assert len(same) >= 0.98 * len(whole) and abs(same["red_x"] - same["red_y"]).max() < 1


def test_chips(pictured, tmp_path):
    photo, folder = pictured / "forest.tif", tmp_path / "chips"
    trees = segment(pictured, [photo, photo], chips=folder, tile_size=50).trees.set_index("tree_id")
    assert trees["red"].equals(trees["red_2"])
    assert {int(chip.stem) for chip in folder.glob("*.laz")} == {*trees.index}
    assert {int(chip.stem[:-2]) for chip in folder.glob("*_2.png")} == {
        *trees.dropna(subset="red").index
    }
    for tree in trees.query("layer == 'canopy'").nlargest(5, "points").itertuples():
        las, rgba = (
            laspy.read(folder / f"{tree.Index}.laz"),
            np.asarray(Image.open(folder / f"{tree.Index}.png")),
        )
        assert len(las) == pytest.approx(tree.points, rel=0.02)
        assert las.xyz[las.Z.argmax(), :2] == pytest.approx([tree.x, tree.y], abs=0.5)
        assert las.green[las.Z.argmax()] and not las.green[las.Z.argmin()]
        assert (rgba[..., 3] == 255).sum() / 64 == pytest.approx(tree.crown_area_m2, rel=0.25)
    with pytest.raises(pc3d.Pc3dError, match="--overwrite"):
        segment(pictured, photo, chips=folder)
    segment(pictured, None, chips=folder, overwrite=True, min_height=20)
    assert not list(folder.glob("*.png"))


def test_crowns_split_merge_and_trim_segments():
    trees = np.array([(10, 10, 18, 3), (15.5, 10, 17, 3), (30, 10, 20, 4), (30, 30, 15, 3)], float)
    canopy = canopy_of(trees)
    x, y, _ = (canopy.points - [4, 4, 0]).T.astype(np.float32)
    wrong = np.select([x < 22, y > 20, x < 30], [0, 1, 2], 3).astype(np.int32)
    segments = clean_up(canopy, Labels(wrong, np.full(4, 0.5)), 2)
    places = (np.mgrid[:256, :256][::-1].transpose(1, 2, 0) + 0.5) / 4 - 4
    crowns = np.full((256, 256), -1, np.int32)
    for number, (*middle, _, _) in enumerate(trees[:3]):
        crowns[np.linalg.norm(places - middle, axis=2) < 2.5] = number
    refined, outlines = refine_crowns(canopy, segments, Raster(crowns, 0.25), 2, np.zeros(2))
    np.testing.assert_allclose(canopy.points[refined.tops] - [4, 4, 0], trees[:, :3], atol=0.1)
    np.testing.assert_allclose(shapely.area(outlines), [*[np.pi * 2.5**2] * 3, np.nan], rtol=0.05)
    assert ((refined.labels >= 0) == (segments.labels >= 0)).all()


@pytest.mark.parametrize("kind", ["grey", "noise", "false colour"])
def test_unlike_imagery_leaves_the_crowns_alone(clean, pictured, tmp_path, kind):
    change = {
        "grey": lambda values: np.full_like(values, 120),
        "noise": lambda values: np.random.default_rng(0).integers(1, 255, values.shape, np.uint8),
        "false colour": lambda values: values[[1, 2, 0]],
    }[kind]
    result = segment(
        pictured, rewrite_raster(pictured / "forest.tif", tmp_path / "a.tif", change), crowns="auto"
    )
    assert (result.crowns == clean.crowns).all() and "unlike" in str(result.run["notes"])
    assert kind == "false colour" or (result.trees["health"].dropna() == "unknown").mean() > 0.75
