import numpy as np
import pytest
import shapely
from scipy import ndimage

import pc3d
from pc3d.stages.attributes.outlines import _trace
from tests.helpers import CORNER, TREES, cones, slope


@pytest.mark.parametrize("seed", range(30))
def test_outlines_of_ragged_patches_are_valid_and_hold_their_cells(seed):
    rng = np.random.default_rng(seed)
    owners = np.pad(np.where(rng.random((12, 12)) < 0.55, 0, -1), 1, constant_values=-1)
    patches, _ = ndimage.label(owners == 0, np.ones((3, 3)))
    patch = patches == np.bincount(patches[patches > 0]).argmax()
    vertices, ends, areas = np.empty((999, 2)), np.empty(1, np.int64), np.zeros(1)
    start = np.int32([rng.choice(np.flatnonzero(patch))])
    _trace(np.where(patch, 0, -1).astype(np.int32), np.array([0]), start, vertices, ends, areas)
    polygon = shapely.Polygon(vertices[: ends[0]])
    rows, columns = np.indices(patch.shape) + 0.5
    assert polygon.is_valid and polygon.area == areas[0]
    assert (shapely.contains_xy(polygon, columns, rows) == ndimage.binary_fill_holes(patch)).all()


def test_rows_agree_with_points_and_polygons(forest, segmented):
    trees, crowns, labels = segmented.trees, segmented.crowns, segmented.labels
    assert trees["tree_id"].tolist() == list(range(1, len(trees) + 1))
    assert (np.bincount(labels)[1:] == trees["points"]).all()
    highest = ndimage.maximum(segmented.heights, labels, trees["tree_id"])
    assert (highest - trees["height_m"]).between(-0.01, 1).all()
    assert shapely.is_valid(crowns).all()
    assert (shapely.distance(crowns, shapely.points(trees[["x", "y"]])) < 0.2).all()
    np.testing.assert_allclose(shapely.area(crowns), trees["crown_area_m2"], atol=0.006)
    np.testing.assert_allclose(shapely.bounds(crowns), trees[["xmin", "ymin", "xmax", "ymax"]])
    canopy = crowns[trees["layer"] == "canopy"]
    assert shapely.union_all(canopy).area > 0.97 * shapely.area(canopy).sum()
    inside = shapely.contains_xy(crowns[labels[labels > 0] - 1], forest.cloud.xyz[labels > 0, :2])
    assert inside.mean() > 0.85


def test_a_cone_has_its_size():
    tree = pc3d.segment(cones(density=60)[0]).trees.nlargest(1, "height_m").iloc[0]
    assert tree["ground_z"] == pytest.approx(CORNER[2] + slope(33, 30), abs=0.1)
    assert tree["crown_base_m"] == pytest.approx(11, abs=1.5)
    assert tree["crown_volume_m3"] == pytest.approx(np.pi * 16 * 14 / 3, rel=0.3)
    assert tree["ground_distance_m"] < 1 and tree["layer"] == "canopy"


def test_allometry_leaves_out_crowns_at_the_edge():
    xyz = cones(np.r_[TREES, [(47, 40, 20, 4)]])[0]
    conifer, broadleaf = (
        pc3d.segment(xyz, allometry=f"jucker-{name}").trees for name in ("conifer", "broadleaf")
    )
    assert conifer["at_edge"].sum() == 1
    assert conifer["at_edge"].tolist() == (conifer["x"] > CORNER[0] + 45).tolist()
    size = (conifer["height_m"] * conifer["crown_diameter_m"]).mask(conifer["at_edge"])
    np.testing.assert_allclose(conifer["dbh_cm"], 0.557 * size**0.809 * 1.00157, atol=0.01)
    np.testing.assert_allclose(conifer["biomass_kg"], 0.109 * size**1.79 * 1.02103, atol=0.02)
    np.testing.assert_allclose(broadleaf["biomass_kg"], 0.016 * size**2.013 * 1.02103, atol=0.02)
    assert "dbh_cm" not in pc3d.segment(xyz).trees


def test_a_dome_on_a_slope_has_its_top_over_its_stem():
    xy = np.random.default_rng(0).uniform(0, 40, (40_000, 2))
    radii = np.hypot(*(xy - 20).T) / 5
    crown = (radii < 1) & (np.arange(len(xy)) % 4 > 0)
    z = np.where(crown, 14 + 16 + 4 * np.sqrt(1 - radii.clip(0, 1) ** 2), 0.7 * xy[:, 0])
    (tree,) = pc3d.segment(np.c_[xy, z] + CORNER).trees.itertuples()
    assert tree.x == pytest.approx(CORNER[0] + 20, abs=0.4)
    assert tree.height_m == pytest.approx(20, abs=0.3)


def test_a_regional_equation_gives_its_published_diameters():
    trees = pc3d.segment(cones()[0], allometry="jucker-palearctic-boreal-conifer").trees
    assert trees["dbh_cm"].notna().sum() == len(TREES)
    size = trees["height_m"] * trees["crown_diameter_m"]
    np.testing.assert_allclose(trees["dbh_cm"], 1.43 * size**0.649, rtol=0.005)
