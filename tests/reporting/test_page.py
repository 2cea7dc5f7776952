"""The report in headless Chromium."""

import json

import numpy as np
import pandas as pd
import pyproj
import pytest

import pc3d
from tests.helpers import CORNER, HOSTILE, TREES, closed_canopy, cones, write_las

FEET = "+proj=utm +zone=32 +datum=WGS84 +units=ft"


def drawn(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return page.locator("#map").screenshot()


def place_of(page, tree):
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
    at = page.locator("#trees th").all_text_contents().index(title)
    return page.locator(f"#trees td:nth-child({at + 1})").all_text_contents()


def assert_clicks_find_the_trees(page):
    for tree in TREES:
        page.mouse.click(*place_of(page, tree))
        assert float(detail(page, "Height (m)")[0]) == pytest.approx(tree[2], abs=0.5)


def side_views(page):
    """How far each tree's dots reach across and down, in metres."""
    views = page.evaluate(
        """async () => {
          const { views } = (await unpack(JSON.parse(byId("data").textContent))).sides.nearest(-1);
          return [[...views.reach], [...views.depth]];
        }"""
    )
    return np.sort(views, axis=1)


def test_clicking_panning_and_zooming(opened, five):
    page = opened(five)
    assert_clicks_find_the_trees(page)
    assert page.locator("#trees tr.chosen").count() == 1
    start = place_of(page, TREES[3])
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


def test_tapping_and_pinching(opened, five):
    page = opened(five)
    x, y = place_of(page, TREES[1])
    page.touchscreen.tap(x, y)
    assert float(detail(page, "Height (m)")[0]) == pytest.approx(12, abs=0.5)
    scale, session = page.text_content("#scale"), page.context.new_cdp_session(page)
    for kind, gap in ("touchStart", 20), ("touchMove", 60), ("touchMove", 120), ("touchEnd", 0):
        fingers = [{"x": x + gap * side, "y": y, "id": side + 1} for side in (-1, 1) if gap]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    page.wait_for_selector(f'#scale:not(:text-is("{scale}"))')


def test_labels_and_names_stay_text(opened, labelled):
    (labelled / "plots.csv").write_text("plot_id,trees\n<i>1</i>,2\n'=A1,3\n007,0\n")
    page = opened(labelled)
    assert page.text_content("h1") == page.title() == "<b>plot&.laz"
    assert column(page, "Species") == HOSTILE
    pictures = {drawn(page)}
    for colouring in "Health", "Species":
        page.select_option("#colouring", colouring)
        pictures.add(drawn(page))
    assert len(pictures) == 3 and all(one in page.text_content("#legend") for one in HOSTILE)
    plots = page.locator("section", has=page.get_by_role("heading", name="Plots"))
    assert plots.locator("td:first-child").all_text_contents() == ["<i>1</i>", "=A1", "007"]
    page.fill("#search", "<B>")
    page.locator("#trees tbody tr").click()
    assert detail(page, "Species") == ["<b>oak</b>"] and page.locator("script").count() == 2


def test_a_hundred_thousand_rows_sort_and_scroll(opened, five):
    rng, count = np.random.default_rng(0), 100_000
    heights = np.r_[np.nan, rng.uniform(2, 40, count - 2).round(2), 55]
    x, y = (rng.uniform(0, 2000, (count, 2)) + CORNER[:2]).round(3).T
    trees = {"tree_id": np.arange(count) + 1, "x": x, "y": y, "height_m": heights}
    pd.DataFrame(trees).to_csv(five / "trees.csv", index=False)
    page = opened(five)
    assert page.locator("#trees tbody tr").count() < 50
    assert column(page, "y")[:3] == [f"{one:.3f}" for one in y[:3]]
    for first in "2.00", "55.00":
        page.locator("#trees th", has_text="Height").click()
        assert column(page, "Height (m)")[0] == first
    page.evaluate("byId('trees').scrollTop = 1e9")
    page.wait_for_selector("#shown:has-text('to 100,000 of 100,000')")
    assert column(page, "Height (m)")[-2:] == ["2.00", ""]


@pytest.mark.parametrize("crs", [FEET, "EPSG:4326"])
def test_other_units_are_shown_in_metres(opened, five, tmp_path, crs):
    xyz, is_feet = cones()[0], crs == FEET
    xyz[:, 0], xyz[:, 1] = pyproj.Transformer.from_crs(32632, crs, always_xy=True).transform(
        *xyz.T[:2]
    )
    xyz[:, 2] /= 0.3048 if is_feet else 1
    form = {"version": "1.4", "point_format": 6, "scale": 0.001 if is_feet else 1e-8}
    cloud = write_las(tmp_path / "other.laz", xyz, crs=crs, **form)
    page = opened(pc3d.segment(cloud, tmp_path / "other", method="watershed").folder)
    assert_clicks_find_the_trees(page)
    metric = opened(five)
    assert page.text_content("#scale") == metric.text_content("#scale")
    assert page.text_content("#legend") == metric.text_content("#legend")
    assert side_views(page) == pytest.approx(side_views(metric), rel=0.2)
    assert side_views(page)[0] == pytest.approx(np.sort(TREES[:, 3]), abs=0.3)


@pytest.mark.parametrize("lacking", ["points.laz chm.tif crowns.gpkg", "trees.csv"])
def test_files_may_be_lacking(opened, five, lacking):
    for name in lacking.split():
        (five / name).unlink()
    assert_clicks_find_the_trees(opened(five))


def test_results_of_the_first_version(opened, five):
    run = json.loads((five / "run.json").read_text())
    kept = "pc3d_version", "command", "date", "input", "settings", "detected", "counts", "files"
    (five / "run.json").write_text(json.dumps({key: run[key] for key in kept}))
    assert_clicks_find_the_trees(opened(five))


def test_no_trees_and_no_heights(opened, plot, tmp_path):
    page = opened(pc3d.segment(plot, tmp_path / "bare", min_height=60, method="watershed").folder)
    page.locator("#map").click()
    assert page.text_content("#shown") == "No trees."
    cloud = write_las(tmp_path / "closed.laz", closed_canopy())
    page = opened(pc3d.segment(cloud, tmp_path / "closed", method="watershed").folder)
    page.locator("#map").click()
    assert "no height" in page.text_content("#legend")


def test_an_evaluation_alone_and_beside_its_trees(opened, five, tmp_path):
    stems = np.r_[TREES[1:, :3], [[24, 22, 9]]] + CORNER * [1, 1, 0]
    pd.DataFrame(stems, columns=["x", "y", "height_m"]).to_csv(path := tmp_path / "<i>.csv")
    pc3d.evaluate(five, path, tmp_path / "scores")
    page = opened(tmp_path / "scores")
    outcomes = column(page, "Outcome")
    assert outcomes.count("matched") == 4 and "<i>.csv" in page.text_content("h1")
    page.locator("#trees tbody tr").nth(outcomes.index("missed")).click()
    assert [float(one or 0) for one in detail(page, "Height (m)")] == [0, 9]
    pc3d.evaluate(five, path, five)
    page = opened(five)
    page.select_option("#colouring", "Outcome")
    assert "missed1" in page.text_content("#legend") and "Precision" in page.text_content("main")


def test_a_comparison(opened, plot, tmp_path):
    xyz = cones(TREES[1:] + np.array([0, 0, 1, 0]), seed=1)[0]
    form = {"version": "1.4", "point_format": 6, "crs": FEET}
    second = write_las(tmp_path / "<u>later.laz", xyz / 0.3048, **form)
    pc3d.compare(plot, second, tmp_path / "both", shift=(0, 0, 0), method="watershed")
    page = opened(tmp_path / "both")
    assert page.locator("h2").first.text_content() == "Findings"
    assert "<u>later.laz" in page.text_content("h1") and str(tmp_path) not in page.content()
    assert_clicks_find_the_trees(page)
    assert side_views(page)[0] == pytest.approx(np.sort(TREES[1:, 3]), abs=0.3)
    assert np.diff([*map(float, detail(page, "Height (m)"))]) == pytest.approx(1, abs=0.3)
    page.mouse.click(*place_of(page, TREES[0]))
    assert page.text_content("#detail h3") == "Only in first"
    before = drawn(page)
    page.select_option("#backdrop", "Second less first")
    assert drawn(page) != before and page.locator("svg .dots").count()
