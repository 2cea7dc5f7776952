"""The report in headless Chromium."""

import json

import numpy as np
import pandas as pd
import pyproj
import pytest

import pc3d
from tests.helpers import CORNER, HOSTILE, TREES, closed_canopy, cones, write_las

FEET = "+proj=utm +zone=32 +datum=WGS84 +units=ft"


def map_screenshot(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return page.locator("#map").screenshot()


def screen_position(page, tree):
    """Where a row of TREES is on the screen, when the whole map is shown."""
    page.locator("#map").scroll_into_view_if_needed()
    box = page.locator("#map").bounding_box()
    low, high = (TREES[:, :2] - TREES[:, 3:]).min(0), (TREES[:, :2] + TREES[:, 3:]).max(0)
    size = np.array([box["width"], box["height"]])
    offset = (tree[:2] - (low + high) / 2) * 0.97 * (size / (high - low)).min() * [1, -1]
    return [box["x"], box["y"]] + size / 2 + offset


def detail(page, title):
    row = page.locator("#detail tr").filter(has=page.get_by_text(title, exact=True))
    return row.locator("td").all_text_contents()[1:]


def column(page, title):
    index = page.locator("#trees th").all_text_contents().index(title)
    return page.locator(f"#trees td:nth-child({index + 1})").all_text_contents()


def assert_clicks_find_the_trees(page):
    for tree in TREES:
        page.mouse.click(*screen_position(page, tree))
        assert float(detail(page, "Height (m)")[0]) == pytest.approx(tree[2], abs=0.5)


def side_views(page):
    """How far each tree's points reach across and down, in metres."""
    views = page.evaluate(
        """async () => {
          const data = await decode(JSON.parse(byId("data").textContent));
          const views = data.treeSets.at(-1).sideViews;
          return [[...views.reach], [...views.depth]];
        }"""
    )
    return np.sort(views, axis=1)


def test_clicking_panning_and_zooming(open_report, five_trees):
    page = open_report(five_trees)
    assert_clicks_find_the_trees(page)
    assert page.locator("#trees tr.selected").count() == 1
    start = screen_position(page, TREES[3])
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*start + np.array([150, 60]), steps=3)
    page.mouse.up()
    assert float(detail(page, "Height (m)")[0]) > 24  # a drag picks nothing
    page.mouse.click(*start + np.array([150, 60]))
    assert float(detail(page, "Height (m)")[0]) == pytest.approx(15, abs=0.5)
    scale = page.text_content("#scale")
    page.mouse.wheel(0, -500)
    page.wait_for_selector(f'#scale:not(:text-is("{scale}"))')
    page.click("#zoom-all")
    page.wait_for_selector(f'#scale:text-is("{scale}")')


def test_tapping_and_pinching(open_report, five_trees):
    page = open_report(five_trees)
    x, y = screen_position(page, TREES[1])
    page.touchscreen.tap(x, y)
    assert float(detail(page, "Height (m)")[0]) == pytest.approx(12, abs=0.5)
    scale, session = page.text_content("#scale"), page.context.new_cdp_session(page)
    for kind, gap in ("touchStart", 20), ("touchMove", 60), ("touchMove", 120), ("touchEnd", 0):
        fingers = [{"x": x + gap * side, "y": y, "id": side + 1} for side in (-1, 1) if gap]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    page.wait_for_selector(f'#scale:not(:text-is("{scale}"))')


def test_labels_and_names_stay_text(open_report, labelled_trees):
    (labelled_trees / "plots.csv").write_text("plot_id,trees\n<i>1</i>,2\n'=A1,3\n007,0\n")
    page = open_report(labelled_trees)
    assert page.text_content("h1") == page.title() == "<b>plot&.laz"
    assert column(page, "Species") == HOSTILE
    pictures = {map_screenshot(page)}
    for scheme in "Health", "Species":
        page.select_option("#colour-scheme", scheme)
        pictures.add(map_screenshot(page))
    assert len(pictures) == 3 and all(label in page.text_content("#legend") for label in HOSTILE)
    plots = page.locator("section", has=page.get_by_role("heading", name="Plots"))
    assert plots.locator("td:first-child").all_text_contents() == ["<i>1</i>", "=A1", "007"]
    page.fill("#search", "<B>")
    page.locator("#trees tbody tr").click()
    assert detail(page, "Species") == ["<b>oak</b>"] and page.locator("script").count() == 2


def test_a_hundred_thousand_rows_sort_and_scroll(open_report, five_trees):
    rng, count = np.random.default_rng(0), 100_000
    heights = np.r_[np.nan, rng.uniform(2, 40, count - 2).round(2), 55]
    x, y = (rng.uniform(0, 2000, (count, 2)) + CORNER[:2]).round(3).T
    trees = {"tree_id": np.arange(count) + 1, "x": x, "y": y, "height_m": heights}
    pd.DataFrame(trees).to_csv(five_trees / "trees.csv", index=False)
    page = open_report(five_trees)
    assert page.locator("#trees tbody tr").count() < 50
    assert column(page, "y")[:3] == [f"{value:.3f}" for value in y[:3]]
    for first in "2.00", "55.00":
        page.locator("#trees th", has_text="Height").click()
        assert column(page, "Height (m)")[0] == first
    page.evaluate("byId('trees').scrollTop = 1e9")
    page.wait_for_selector("#row-count:has-text('to 100,000 of 100,000')")
    assert column(page, "Height (m)")[-2:] == ["2.00", ""]


@pytest.mark.parametrize("crs", [FEET, "EPSG:4326"])
def test_other_units_are_shown_in_metres(open_report, five_trees, tmp_path, crs):
    xyz, is_feet = cones()[0], crs == FEET
    xyz[:, 0], xyz[:, 1] = pyproj.Transformer.from_crs(32632, crs, always_xy=True).transform(
        *xyz.T[:2]
    )
    xyz[:, 2] /= 0.3048 if is_feet else 1
    las_format = {"version": "1.4", "point_format": 6, "scale": 0.001 if is_feet else 1e-8}
    cloud = write_las(tmp_path / "other.laz", xyz, crs=crs, **las_format)
    page = open_report(pc3d.segment(cloud, tmp_path / "other", method="watershed").folder)
    assert_clicks_find_the_trees(page)
    metric = open_report(five_trees)
    assert page.text_content("#scale") == metric.text_content("#scale")
    assert page.text_content("#legend") == metric.text_content("#legend")
    assert side_views(page) == pytest.approx(side_views(metric), rel=0.2)
    assert side_views(page)[0] == pytest.approx(np.sort(TREES[:, 3]), abs=0.3)


@pytest.mark.parametrize("missing", ["points.laz chm.tif crowns.gpkg", "trees.csv"])
def test_files_may_be_missing(open_report, five_trees, missing):
    for name in missing.split():
        (five_trees / name).unlink()
    assert_clicks_find_the_trees(open_report(five_trees))


def test_results_of_the_first_version(open_report, five_trees):
    run = json.loads((five_trees / "run.json").read_text())
    keys = "pc3d_version", "command", "date", "input", "settings", "detected", "counts", "files"
    (five_trees / "run.json").write_text(json.dumps({key: run[key] for key in keys}))
    assert_clicks_find_the_trees(open_report(five_trees))


def test_no_trees_and_no_heights(open_report, plot, tmp_path):
    page = open_report(
        pc3d.segment(plot, tmp_path / "bare", min_height=60, method="watershed").folder
    )
    page.locator("#map").click()
    assert page.text_content("#row-count") == "No trees."
    cloud = write_las(tmp_path / "closed.laz", closed_canopy())
    page = open_report(pc3d.segment(cloud, tmp_path / "closed", method="watershed").folder)
    page.locator("#map").click()
    assert "no height" in page.text_content("#legend")


def test_an_evaluation_alone_and_beside_its_trees(open_report, five_trees, tmp_path):
    stems = np.r_[TREES[1:, :3], [[24, 22, 9]]] + CORNER * [1, 1, 0]
    pd.DataFrame(stems, columns=["x", "y", "height_m"]).to_csv(path := tmp_path / "<i>.csv")
    pc3d.evaluate(five_trees, path, tmp_path / "scores")
    page = open_report(tmp_path / "scores")
    outcomes = column(page, "Outcome")
    assert outcomes.count("matched") == 4 and "<i>.csv" in page.text_content("h1")
    page.locator("#trees tbody tr").nth(outcomes.index("missed")).click()
    assert [float(cell or 0) for cell in detail(page, "Height (m)")] == [0, 9]
    pc3d.evaluate(five_trees, path, five_trees)
    page = open_report(five_trees)
    page.select_option("#colour-scheme", "Outcome")
    assert "missed1" in page.text_content("#legend") and "Precision" in page.text_content("main")


def test_a_comparison(open_report, plot, tmp_path):
    xyz = cones(TREES[1:] + np.array([0, 0, 1, 0]), seed=1)[0]
    las_format = {"version": "1.4", "point_format": 6, "crs": FEET}
    second = write_las(tmp_path / "<u>later.laz", xyz / 0.3048, **las_format)
    pc3d.compare(plot, second, tmp_path / "both", shift=(0, 0, 0), method="watershed")
    page = open_report(tmp_path / "both")
    assert page.locator("h2").first.text_content() == "Findings"
    assert "<u>later.laz" in page.text_content("h1") and str(tmp_path) not in page.content()
    assert_clicks_find_the_trees(page)
    assert side_views(page)[0] == pytest.approx(np.sort(TREES[1:, 3]), abs=0.3)
    assert np.diff([*map(float, detail(page, "Height (m)"))]) == pytest.approx(1, abs=0.3)
    page.mouse.click(*screen_position(page, TREES[0]))
    assert page.text_content("#detail h3") == "Only in first"
    before = map_screenshot(page)
    page.select_option("#basemap", "Second minus first")
    assert map_screenshot(page) != before and page.locator("svg .dots").count()
