"""Redraw the manual's pictures in docs/images from simulated forests.

    python -m tools.pictures

The script needs the `learn` and `dev` extras, and Chromium.
"""

import io
import tempfile
from pathlib import Path

import pandas as pd
from PIL import Image, ImageDraw
from playwright.sync_api import Page

import pc3d
from tools.browser import chromium

IMAGES = Path(__file__).parents[1] / "docs/images"
METHODS = "learned", "watershed", "li"
PLOT_CENTRES = (20, 20), (60, 20), (40, 60)  # metres from the south-west corner
PANEL_WIDTH = 460  # pixels for each method, so that three fit across a page
CAPTION_HEIGHT = 36  # pixels
JPEG_QUALITY = 72  # keeps all of the pictures together near 1 MB


def run_jobs(work: Path) -> None:
    """Write the results that the pictures show into `work`."""
    pc3d.demo(work / "demo")
    forest = pc3d.simulate(work / "laser", size=80, ortho=True)
    pc3d.simulate(work / "camera", size=80, sensor="photo")
    cloud, stems = work / "laser/forest.laz", work / "laser/forest.reference.csv"
    centres = forest.cloud.xyz[:, :2].min(axis=0) + PLOT_CENTRES
    plots = pd.DataFrame(centres, columns=["x", "y"]).assign(radius_m=15)
    plots.to_csv(work / "plots.csv", index=False)
    pc3d.train("species", [cloud, stems], work / "species", label="form", steps=40)
    pc3d.segment(
        cloud,
        work / "trees",
        ortho=work / "laser/forest.tif",
        species=work / "species",
        allometry=stems,
        plots=work / "plots.csv",
    )
    pc3d.compare(cloud, work / "camera/forest.laz", work / "compared")
    pc3d.simulate(work / "closed", stand="closed", size=28, seed=1)
    for method in METHODS:
        pc3d.segment(work / "closed/forest.laz", work / method, method=method)
    pc3d.evaluate(work / "learned", work / "closed/forest.reference.csv", work / "learned")


def draw_previews(work: Path) -> None:
    """Save the demo's preview, and the previews of three methods side by side."""
    demo = Image.open(work / "demo/preview.png")
    demo.save(IMAGES / "preview.jpg", quality=JPEG_QUALITY, subsampling="4:4:4")
    previews = [Image.open(work / method / "preview.png") for method in METHODS]
    height = PANEL_WIDTH * previews[0].height // previews[0].width
    sheet = Image.new("RGB", (PANEL_WIDTH * len(METHODS), CAPTION_HEIGHT + height), "white")
    for number, preview in enumerate(previews):
        left = number * PANEL_WIDTH
        sheet.paste(preview.resize((PANEL_WIDTH, height)), (left, CAPTION_HEIGHT))
        ImageDraw.Draw(sheet).text((left + 12, 4), METHODS[number], "black", font_size=24)
    sheet.save(IMAGES / "methods.jpg", quality=JPEG_QUALITY)


def open_report(page: Page, folder: Path) -> None:
    """Write the report of a result folder, and open it in `page`."""
    page.goto(pc3d.report(folder, title="A simulated stand").path.as_uri())
    page.wait_for_selector("body.ready")


def save_screenshot(page: Page, first: str, last: str, name: str) -> None:
    """Save the part of the page from one element down to another, both given as selectors."""
    page.wait_for_timeout(500)  # milliseconds, for the map to be drawn
    top, bottom = page.locator(first).first.bounding_box(), page.locator(last).first.bounding_box()
    assert top and bottom
    whole = Image.open(io.BytesIO(page.screenshot(full_page=True))).convert("RGB")
    part = whole.crop((0, top["y"] - 10, whole.width, bottom["y"] + bottom["height"] + 10))
    part.save(IMAGES / name, quality=JPEG_QUALITY)


def draw_reports(work: Path, page: Page) -> None:
    """Save the pictures that show parts of reports."""
    map_section, plots_section = "section:has(#map)", "section:has(h2:text('Plots'))"
    open_report(page, work / "trees")
    save_screenshot(page, "header", map_section, "report.jpg")
    save_screenshot(page, plots_section, plots_section, "plots.png")
    page.get_by_label("Colour by").select_option(label="Species")
    save_screenshot(page, map_section, map_section, "species.jpg")
    page.get_by_label("Colour by").select_option(label="Health")
    save_screenshot(page, map_section, map_section, "health.jpg")
    for folder, name in ("learned", "evaluation.jpg"), ("compared", "comparison.jpg"):
        open_report(page, work / folder)
        page.get_by_label("Colour by").select_option(label="Outcome")
        save_screenshot(page, map_section, map_section, name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        run_jobs(Path(temporary))
        draw_previews(Path(temporary))
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1100, "height": 900})
            draw_reports(Path(temporary), page)
