"""Each kernel is compared with a slow, obvious version of itself."""

import numpy as np
import pytest
from scipy.spatial import Delaunay
from scipy.spatial.distance import cdist

from cuda_ops import cloth, kernel, mean_shift, sampling
from cuda_ops.facets import offsets_from_facets
from cuda_ops.kernel import Cpu
from cuda_ops.layers import LayerKMeans
from cuda_ops.nearest import nearest_higher
from cuda_ops.seeds import NO_FIT, assign_to_seeds
from cuda_ops.strips import sort_by, sort_into_strips, window
from pc3d.grid import lowest_in_cells
from tests.helpers import TREES, canopy_of

SEEDS = pytest.mark.parametrize("seed", range(4))


@SEEDS
def test_sort_by_is_a_stable_sort(seed):
    groups = np.random.default_rng(seed).integers(0, 20, 300, np.int32)
    order, starts = sort_by(groups, 25)
    assert (order == np.argsort(groups, kind="stable")).all()
    assert (np.diff(starts) == np.bincount(groups, minlength=25)).all()


@SEEDS
def test_a_window_holds_every_point_of_its_circle(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, 32, (2000, 3)).astype(np.float32)
    order, starts = sort_into_strips(points, (32, 32), 2.0)
    for x, y, radius in rng.uniform(0, [32, 32, 9], (50, 3)):
        south, north, west, east = window(starts, 2.0, x, y, radius)
        near = {i for s in range(south, north) for i in order[starts[s, west] : starts[s, east]]}
        assert near >= set(np.flatnonzero(np.hypot(*(points[:, :2] - [x, y]).T) <= radius))


@SEEDS
def test_cloth(seed):
    rng = np.random.default_rng(seed)
    ceiling = np.where(rng.random((9, 13)) < 0.7, rng.normal(0.5, 1, (9, 13)), np.inf)
    present = rng.random(ceiling.shape) < 0.9
    nodes = {place: min(ceiling[place], 0) for place in zip(*np.nonzero(present), strict=True)}
    for _ in range(15):
        old = dict(nodes)
        for r, c in nodes:
            around = [old[p] for p in ((r - 1, c), (r + 1, c), (r, c - 1), (r, c + 1)) if p in old]
            nodes[r, c] = min(ceiling[r, c], (sum(around) + 0.2) / max(len(around), 1))
    heights = cloth.settle_cloth(Cpu(), ceiling.astype(np.float32), present, 0.2, 15)
    np.testing.assert_allclose(heights[present], list(nodes.values()), atol=1e-5)


def slow_mode(points, place, ratio, below, above):
    for _ in range(100):
        radius, middle = max(place[2] * ratio, 0.5), place[2] * (1 + (above - below) / 2)
        across = ((points[:, :2] - place[:2]) ** 2).sum(1) / radius**2
        along = (points[:, 2] - middle) / (place[2] * (above + below) / 2)
        weights = np.exp(-5 * across) * (across < 1) * (1 - along**2).clip(0)
        place, last = np.average(points, 0, weights), place
        if np.linalg.norm(place - last) < 0.01:
            break
    return place


@SEEDS
def test_mean_shift_groups_points_as_whole_paths_would(seed):
    touching = np.array([(10, 10, 18, 3), (15, 10, 16, 3), (12, 15, 20, 3)], float)
    points = canopy_of(touching, seed=seed).points
    cylinder = mean_shift.Cylinder(np.full(len(points), 0.15), 0.13, 0.9)
    ones = np.ones(len(points), np.float32)
    labels = mean_shift.cluster(Cpu(), points, ones, (64, 64), cylinder, 0.5)
    modes = np.array([slow_mode(points.astype(float), place, 0.15, 0.13, 0.9) for place in points])
    together = np.linalg.norm(modes[:, None, :2] - modes[:, :2], axis=2) < 1.2
    assert (np.bincount(labels) > 10).sum() == 3
    assert ((labels[:, None] == labels) == together).mean() > 0.95


@SEEDS
def test_modes_follow_the_densest_within_reach(seed):
    rng = np.random.default_rng(seed)
    modes = rng.uniform([0, 0, 5, 0], [32, 32, 30, 1], (200, 4)).astype(np.float32)
    reach = rng.uniform(0, 4, 200)
    near = np.linalg.norm(modes[:, None, :2] - modes[:, :2], axis=2) <= reach[:, None]
    near &= abs(modes[:, 2] - modes[:, [2]]) <= 0.3 * modes[:, [2]]
    ends = np.where(near, modes[:, 3], -1).argmax(1)
    for _ in range(8):
        ends = ends[ends]
    groups = mean_shift.join_modes(Cpu(), modes, reach, 0.3, (32, 32))
    assert ((groups[:, None] == groups) == (ends[:, None] == ends)).all()


@SEEDS
def test_layers(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, [32, 32, 9], (1500, 3)).astype(np.float32)
    weights = rng.uniform(0.5, 2, 1500).astype(np.float32)
    seeds = rng.uniform([0, 0, 3, 2], [32, 32, 9, 7], (25, 4)).astype(np.float32)
    layer, offsets = points[:, 2].astype(int), points[:, None, :2] - seeds[:, :2]
    allowed = (np.linalg.norm(offsets, axis=2) < seeds[:, 3]) & (layer[:, None] <= seeds[:, 2])
    centres, spreads = np.zeros((9, 25, 2)), np.full((9, 25), np.nan)

    def assign():
        distance = np.where(allowed, np.linalg.norm(offsets - centres[layer], axis=2), np.inf)
        return np.where(allowed.any(1), distance.argmin(1), -1)

    for _ in range(2):
        labels = assign()
        for level, j in np.ndindex(9, 25):
            members = (labels == j) & (layer == level)
            centres[level, j] = (
                weights[members] @ offsets[members, j] / (weights[members].sum() + 1)
            )
            square = (
                np.average((offsets[members, j] ** 2).sum(1), 0, weights[members])
                if members.any()
                else np.nan
            )
            spreads[level, j] = np.sqrt(np.maximum(square - (centres[level, j] ** 2).sum(), 0))

    layers = LayerKMeans(Cpu(), points, weights, (32, 32))
    layers.fit(seeds, anchor=1, iterations=2)
    assert (layers.labels() == assign()).all()
    places = points[:200]
    for place, overlap in zip(places, layers.overlap(places, 0.5), strict=True):
        away = place[:2] - seeds[:, :2]
        cover = np.nan_to_num(1 - ((away - centres) ** 2).sum(2) / (spreads + 0.5) ** 2).clip(0)
        cover *= (np.linalg.norm(away, axis=1) < seeds[:, 3]) & (np.arange(9)[:, None] <= place[2])
        assert overlap == pytest.approx(
            2 * np.arange(1, 10) @ cover.sum(1) / (place[2] + 1), abs=1e-3
        )


def test_threads_change_nothing(monkeypatch):
    points = canopy_of(TREES, density=150).points
    weights = np.ones(len(points), np.float32)
    cylinder = mean_shift.Cylinder(np.full(len(points), 0.1), 0.1, 0.4)
    serial = mean_shift.cluster(Cpu(1), points, weights, (64, 64), cylinder, 0.5)
    # On a fast machine, so little work would otherwise stay on one thread.
    monkeypatch.setattr(kernel, "_MIN_THREADED_SECONDS", 0)
    threaded = mean_shift.cluster(Cpu(3), points, weights, (64, 64), cylinder, 0.5)
    assert (serial == threaded).all()


@SEEDS
def test_farthest_points_and_their_neighbours(seed):
    clouds = np.random.default_rng(seed).integers(0, 30, (5, 80, 3))
    centres, groups = sampling.sample_and_group(Cpu(2), clouds, 12, 9, 6)
    for cloud, chosen, neighbours in zip(clouds, centres, groups, strict=True):
        distances, wanted = np.linalg.norm(cloud[:, None] - cloud, axis=2), [0]
        while len(wanted) < 12:
            wanted.append(distances[wanted].min(0).argmax())
        assert chosen.tolist() == wanted
        for centre, near in zip(wanted, neighbours, strict=True):
            assert near.tolist() == [*np.flatnonzero(distances[centre] <= 9), *[centre] * 6][:6]


def li_2012(points, spacing):
    """Grow one tree at a time, as the paper does, and return the top of each point's tree."""
    labels, distances = np.full(len(points), -1), cdist(points[:, :2], points[:, :2])
    while (labels < 0).any():
        top, *free = (i for i in np.argsort(-points[:, 2]) if labels[i] < 0)
        accepted, rejected = [top], []
        for i in free:
            near, far = distances[i, accepted].min(), distances[i, rejected].min(initial=np.inf)
            (accepted if near < min(far, spacing) else rejected).append(i)
        labels[accepted] = top
    return labels


@SEEDS
def test_nearest_higher_neighbours_give_the_trees_of_li(seed):
    points = np.random.default_rng(seed).uniform(0, 16, (400, 3)).astype(np.float32)
    parents = nearest_higher(Cpu(), points, np.full(400, 1.5), (32, 32))
    for _ in range(9):
        parents = parents[parents]
    assert (parents == li_2012(points, 1.5)).all()


@SEEDS
def test_offsets_from_facets(seed):
    rng = np.random.default_rng(seed)
    frame = [(-1, -1, 0), (33, -1, 2), (-1, 33, 1), (33, 33, 5)]
    vertices = np.r_[frame, rng.uniform(0, [32, 32, 4], (30, 3))].astype(np.float32)
    points, tin = rng.uniform(0, 32, (500, 3)).astype(np.float32), Delaunay(vertices[:, :2])
    grid = lowest_in_cells(points, points[:, 2], (32, 32), 1)
    measured = offsets_from_facets(Cpu(), vertices, tin.simplices, 0, points, grid, 1)
    for point, offsets in zip(points[grid[grid >= 0]], measured[grid >= 0], strict=True):
        corners = vertices[tin.simplices[tin.find_simplex(point[:2])]]
        plane = np.linalg.solve(np.c_[corners[:, :2] - point[:2], np.ones(3)], corners[:, 2])
        nearest = min(corners - point, key=lambda offset: np.hypot(offset[0], offset[1]))
        expected = point[2] - plane[2], np.hypot(*plane[:2]), *nearest
        np.testing.assert_allclose(offsets, expected, atol=1e-3)


@SEEDS
def test_each_point_takes_its_cheapest_seed_within_reach(seed):
    rng = np.random.default_rng(seed)
    seeds, votes = (rng.uniform((0, 0, 15, 1), (64, 64, 25, 4), (n, 4)) for n in (120, 900))
    points = np.c_[
        votes[:, :2] + rng.normal(0, 1, (900, 2)), rng.uniform(0.5, 1, 900) * votes[:, 2]
    ]
    labels, costs = assign_to_seeds(
        Cpu(), points.astype("f4"), votes.astype("f4"), seeds.astype("f4"), (64, 64)
    )
    from_vote, from_point = (cdist(array[:, :2], seeds[:, :2]) for array in (votes, points))
    top, radius = votes[:, [2]], votes[:, [3]]
    cost = (from_vote + 1.5 * from_point) / ((seeds[:, 3] + radius) / 2)
    cost += 2 * abs(seeds[:, 2] - top) / np.maximum(seeds[:, 2], top)
    cost += 15 * (points[:, [2]] / seeds[:, 2] - 1.05).clip(0)
    cost = np.where(from_vote < 1.3 * radius + 2, cost, NO_FIT).clip(max=NO_FIT)
    assert (labels == np.where(cost.min(1) < NO_FIT, cost.argmin(1), -1)).all()
    assert 0 < (labels < 0).mean() < 0.5
    np.testing.assert_allclose(costs, np.sort(cost)[:, :2], rtol=1e-4)
