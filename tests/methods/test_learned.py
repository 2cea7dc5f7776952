import json
import shutil

import numpy as np
import pytest
from scipy import ndimage

import pc3d
from cuda_ops.kernel import Cpu
from pc3d.canopy import model_canopy
from pc3d.io.models import BUILT_IN_MODELS
from pc3d.methods.learned import decoder, features, outputs
from pc3d.methods.learned.network import NetworkOutput
from pc3d.methods.learned.seeds import find_seeds
from tests.helpers import CORNER, TREES, canopy_of, cones, in_blocks, make_las, slope


def test_the_surfaces_match_their_definitions():
    points = canopy_of(density=3).points
    described = features.describe_canopy(points, (64, 64))
    centres = np.indices((128, 128))[::-1].reshape(2, -1).T / 2 + 0.25
    squares = ((centres[:, None] - points[:, :2]) ** 2).sum(2)
    surface = np.where(squares < 0.36, points[:, 2] - 2 * squares, 0).max(1).reshape(128, 128)
    np.testing.assert_allclose(described.surface, surface, atol=1e-3)
    octagon = np.ones((5, 5), bool)
    octagon[::4, ::4] = False
    near = ndimage.maximum_filter(surface, footprint=octagon)
    np.testing.assert_allclose(described.near, near, atol=1e-3)
    quarters = described.raster[:, :, :24].reshape(64, 64, 2, 2, 6).transpose(4, 0, 2, 1, 3)
    quarters = quarters.reshape(6, 128, 128)
    np.testing.assert_allclose(quarters[0], 26 * np.sqrt(surface), atol=1.01)
    np.testing.assert_allclose(quarters[2], 255 * (surface > 0) / (1 + near - surface), atol=0.6)


def test_the_bands_share_out_every_point():
    points = canopy_of(density=0.5).points
    bytes_ = features.describe_canopy(points, (64, 64)).raster[:, :, 24:].astype(float)
    counts = 0.8 * bytes_ / (255 - bytes_)
    assert counts.sum() == pytest.approx(len(points), rel=0.02)
    centre = (
        (np.indices((64, 64))[::-1] + 0.5).reshape(2, -1) @ counts.sum(2).ravel() / counts.sum()
    )
    np.testing.assert_allclose(centre, points[:, :2].mean(0), atol=0.05)


def prediction_of(peaks):
    """Return heat maps with a Gaussian for each row of x, y, height, radius, heat and storey."""
    y, x = np.indices((128, 128)) / 2 + 0.25
    layers = np.full((3, 2, 128, 128), 1e-4)
    for east, north, height, radius, top_heat, storey in peaks:
        heat = top_heat * np.exp(-((x - east) ** 2 + (y - north) ** 2) / (2 * 0.5**2))
        hotter = heat > layers[0, int(storey)]
        for layer, values in zip(
            layers[:, int(storey)], (heat, radius, height / 20.3), strict=True
        ):
            layer[:] = np.where(hotter, values, layer)
    layers[0] /= 1 - layers[0]
    maps = np.log(layers).reshape(6, 64, 2, 64, 2).transpose(1, 3, 0, 2, 4).reshape(64, 64, 24)
    return NetworkOutput(maps.astype("f4"), None, np.full((128, 128), 20, "f4"))


def test_seeds_are_the_peaks_less_those_that_a_hotter_one_explains():
    peaks = np.array([
        (10.1, 20.4, 20, 3, 0.9, 0),
        (10.3, 20.2, 9, 2, 0.5, 1),  # under the first
        (40.8, 33.3, 19, 8, 0.8, 0),
        (43.8, 33.3, 19, 8, 0.4, 0),  # a bump on the third
        (55.0, 50.0, 19, 2, 0.03, 0),  # too faint
    ])  # fmt: skip
    for bandwidth, expected in (0.55, peaks[:3]), (0.3, peaks[:4]):
        seeds = find_seeds(prediction_of(peaks), bandwidth, Cpu())
        np.testing.assert_allclose(seeds[np.argsort(seeds[:, 0]), :4], expected[:, :4], atol=0.06)


def true_votes():
    canopy = canopy_of()
    seeds = np.c_[TREES + np.array([4, 4, 0, 0]), np.full(5, 0.8), np.zeros(5)].astype("f4")
    tree = np.linalg.norm(canopy.points[:, None, :2] - seeds[:, :2], axis=2).argmin(1)
    votes = np.c_[seeds[tree, :4], np.full((len(tree), 2), (0.2, 0.99))].astype("f4")
    return canopy, seeds, votes, tree


def decode(canopy, votes, seeds, confidence_of, min_confidence):
    planar = np.zeros(len(votes), bool)
    return decoder.decode(canopy, votes, seeds, planar, confidence_of, min_confidence, Cpu())


def test_a_doubtful_seed_gives_its_points_to_its_neighbour():
    canopy, seeds, votes, tree = true_votes()
    seeds = np.r_[seeds, np.float32([[39, 34, 25, 3, 0.1, 0]])]
    votes[tree == 0, outputs.TREE_CHANCE] = 0.01

    def labels_with(min_confidence):
        return decode(
            canopy, votes, seeds, lambda evidence: np.exp(evidence["heat"]), min_confidence
        )

    assert (labels_with(0.3).of_point == np.where(tree == 0, -1, tree)).all()
    assert labels_with(0.3).confidence == pytest.approx([0.8] * 5)
    assert len(labels_with(0).confidence) == 6
    assert (labels_with(0).of_point == 5).any()  # the doubtful seed did have points to give


def test_points_in_a_plane_need_a_sure_vote_to_be_part_of_a_tree():
    canopy, seeds, votes, tree = true_votes()
    votes[tree < 3, outputs.TREE_CHANCE] = 0.9
    planar = (tree == 0) | (tree == 3)
    labels = decoder.decode(canopy, votes, seeds, planar, lambda _: np.ones(5), 0.3, Cpu())
    assert (labels.of_point == np.where(tree == 0, -1, tree)).all()


@pytest.mark.parametrize(("chance", "count"), [(0.45, 1), (0.55, 2)])
def test_a_hidden_tree_must_be_more_likely_real_than_not(chance, count):
    canopy = canopy_of(np.array([(20, 20, 25, 6), (22, 20, 8, 2)], float))
    low = np.hypot(*(canopy.points[:, :2] - [26, 24]).T) < 2
    canopy = with_closed_crown(canopy, low)
    seeds = np.float32([[24, 24, 25, 6, 0.9, 0], [26, 24, 8, 2, 0.3, 1]])
    votes = seeds[(canopy.points[:, 2] < 8.1).astype(int)]
    votes[:, [outputs.ERROR, outputs.TREE_CHANCE]] = 0.9

    def confidence_of(evidence):
        return np.where(evidence["covered"], chance, 0.3)

    assert len(decode(canopy, votes, seeds, confidence_of, 0.2).confidence) == count


def with_closed_crown(canopy, low):
    """Close the upper crown over the `low` points."""
    roof = canopy.points[low] * [1, 1, 0] + [0, 0, 20]
    points = in_blocks(np.r_[canopy.points, roof])
    return model_canopy(points, np.ones(len(points), "f4"), canopy.extent, 0.5, canopy.spacing)


@pytest.mark.parametrize(
    ("gap", "height", "radius", "density", "min_height"),
    [(2, 1.3, 0.5, 150, 0.5), (34, 35, 14, 5, 2)],
    ids=["seedlings", "wide crowns"],
)
def test_trees_of_any_size_are_found_whole(gap, height, radius, density, min_height):
    rng, side = np.random.default_rng(1), 12 if gap < 5 else 3
    places = (
        np.indices((side, side)).reshape(2, -1).T + rng.uniform(0.45, 0.55, (side**2, 2))
    ) * gap
    trees = np.c_[places, rng.uniform(0.8, 1.1, (len(places), 1)) * [height, radius]]
    xyz = cones(trees, side * gap, density)[0]
    detected = pc3d.segment(xyz, min_height=min_height).trees
    assert len(detected) == pytest.approx(len(trees), rel=0.12)


def test_giants_are_found():
    for seed in 8, 12:
        forest = pc3d.simulate(stand="giants", size=120, density=5, seed=seed, noise=0)
        true, detected = forest.trees["height_m"], pc3d.segment(forest.cloud).trees["height_m"]
        assert true.max() > 80 and (detected > 60).sum() == pytest.approx(
            (true > 60).sum(), rel=0.15
        )


@pytest.mark.parametrize("pitch", [0, 0.6])
def test_a_wide_roof_is_no_tree(pitch):
    xyz, labels = cones(size=90)
    x, y = (xyz - CORNER).T[:2]
    roof = (abs(x - 65) < 18) & (abs(y - 65) < 9)
    xyz[roof, 2] = CORNER[2] + slope(83, 74) + 4 + pitch * (9 - abs(y[roof] - 65))
    result = pc3d.segment(make_las(xyz, classification=np.where(roof | (labels > 0), 1, 2)))
    assert len(result.trees) == len(TREES) and not result.labels[roof].any()


def test_roofs_wires_and_rocks_are_not_trees():
    labelled, total = 0, 0
    for seed in range(8):
        forest = pc3d.simulate(stand="conifer", clutter=True, size=80, seed=seed)
        clutter = np.isin(forest.classes, (1, 6, 14)) & (forest.heights > 2)
        labelled += (pc3d.segment(forest.cloud).labels[clutter] > 0).sum()
        total += clutter.sum()
    assert total > 1000 and labelled < 0.05 * total


def test_every_sensor_counts_the_canopy_alike():
    counts = []
    for sensor, density in ("als", 10), ("uav", 500), ("photo", 50):
        forest = pc3d.simulate(size=60, seed=3, sensor=sensor, density=density)
        counts.append((pc3d.segment(forest.cloud).trees["layer"] == "canopy").sum())
        assert counts[-1] == pytest.approx((forest.trees["layer"] == "canopy").sum(), rel=0.25)
    assert min(counts) > 0.8 * max(counts)


def test_understory_is_found_and_confidence_means_something(tmp_path):
    pc3d.simulate(tmp_path, stand="layered", density=25, size=80, seed=2)
    result = pc3d.segment(tmp_path / "forest.laz", min_confidence=0)
    evaluation = pc3d.evaluate(result, tmp_path / "forest.reference.laz")
    assert evaluation.scores["by_layer"]["understory"]["recalled"] >= 10
    assert (result.trees["layer"] == "understory").sum() >= 10
    rows = evaluation.matches.dropna(subset="tree_id").merge(
        result.trees[["tree_id", "confidence"]]
    )
    right = (rows["outcome"] == "matched").groupby(rows["confidence"] > 0.6).mean()
    assert right[True] > 0.75 and right[False] < right[True] - 0.2


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(BUILT_IN_MODELS / "segmenter", tmp_path / "model")


def test_a_model_is_named_by_its_folder_or_its_card(model):
    for name in model, model / "card.json", "segmenter":
        assert len(pc3d.segment(cones()[0], model=name).trees) == len(TREES)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "other"}, "not a pc3d model"),
        ({"format_version": 99}, "newer pc3d"),
        ({"kind": "species"}, "a species model"),
        ({"graphs": {"encoder.onnx": "0"}}, "missing or damaged"),
        ({"confidence": [1]}, "incomplete"),
    ],
)
def test_a_wrong_model_is_refused(model, change, message):
    card = json.loads((model / "card.json").read_text())
    (model / "card.json").write_text(json.dumps(card | change))
    with pytest.raises(pc3d.Pc3dError, match=message):
        pc3d.segment(cones()[0], model=model)


def test_another_file_is_not_a_model(model, plot):
    shutil.copy(plot, model / "other.onnx")
    for name in plot, model / "other.onnx":
        with pytest.raises(pc3d.Pc3dError, match="not a pc3d model"):
            pc3d.segment(plot, model=name)


def test_the_shipped_model_is_small():
    graphs = (BUILT_IN_MODELS / "segmenter").glob("*.onnx")
    assert 0 < sum(graph.stat().st_size for graph in graphs) < 5e6
