import numpy as np
import pandas as pd
import pytest

from pc3d.training.splits import choose_test_groups, find_test_boundary, split_into_folds


@pytest.mark.parametrize("seed", range(4))
def test_no_site_is_in_two_folds(seed):
    rng = np.random.default_rng(seed)
    labels, sites = (rng.choice([*letters], 200).astype(object) for letters in ("ab", "stuvwxyz"))
    how, folds = split_into_folds(labels, sites, np.zeros((200, 2)), np.arange(200), seed)
    assert how == "by site" and folds.max() == 3
    assert pd.Series(folds).groupby(sites).nunique().max() == 1


def test_the_folds_of_a_single_site_keep_neighbours_together():
    rng = np.random.default_rng(0)
    cluster = np.arange(320) % 16
    places = np.c_[cluster * 100, np.zeros(320)] + rng.random((320, 2))
    labels, sites = rng.choice(["a", "b"], 320), np.full(320, "")
    how, folds = split_into_folds(labels, sites, places, np.arange(320), 0)
    assert how == "by spatial block" and folds.max() == 3
    assert pd.Series(folds).groupby(cluster).nunique().max() == 1


@pytest.mark.parametrize("seed", range(4))
def test_the_test_sites_hold_about_a_quarter_of_the_data(seed):
    sites, sizes = np.array([*"aabbcdefg"]), np.array([300, 300, 25, 25, 50, 50, 50, 100, 100])
    assert 200 <= sizes[np.isin(sites, choose_test_groups(sites, sizes, seed))].sum() <= 300


def test_no_site_is_chosen_where_a_side_would_be_too_small():
    assert choose_test_groups(["a", "a"], [50, 50], 0) == []
    assert choose_test_groups(["a", "b"], [50, 9], 0, min_size=10) == []
    assert choose_test_groups(["a", "b"], [50, 10], 0, min_size=10) == ["b"]


@pytest.mark.parametrize("seed", range(4))
def test_consecutive_photos_are_tested_together(seed):
    photos = [*"lkjihgfedcba"]
    chosen = choose_test_groups(photos, np.ones(12), seed, consecutive=True)
    assert len(chosen) == 3 and "".join(chosen) in "".join(photos * 2)


def test_the_boundary_follows_the_data_and_not_the_width():
    assert find_test_boundary(np.arange(100), np.arange(100) < 40) == 29
