"""Reproduce the times of optional features, reports and image jobs in docs/measurements.md.

    python -m tools.speed features WORK

WORK is a folder for the script's files. The script needs the dev extra. Run it on a quiet
machine.
"""

import shutil
import time
from pathlib import Path

import click
import numpy as np
import rasterio
from rasterio.windows import Window

from pc3d.io.models import open_model
from pc3d.io.photos import read_photo
from pc3d.jobs.inspect.detector import KIND, Detector
from pc3d.parallel import count_cores, ordered_map
from tools.bark import bark, write_video
from tools.benchmark import EXISTING_PATH, Timing, time_pc3d, write_mosaic
from tools.browser import chromium

_WAIT_FOR_PAINT = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
_CRS = "EPSG:32632"
# Each model of `tools.images`, and the pictures from which its orthophoto is made.
_PICTURES = {
    "larch0": "health/larch/images/*.jpg",
    "burnt1": "masks/burnt/images/*.jpg",
    "oak0": "fusion/MLBS_*.tif",
}

main = click.Group(help=__doc__)


def median_run(*arguments: object) -> Timing:
    """Run a pc3d command three times, and return the run that took the median time."""
    return sorted(time_pc3d(*arguments) for _ in range(3))[1]


@main.command()
@click.argument("work", type=Path)
@click.option("--size", default=250, help="The side of the simulated stand, in metres.")
def features(work: Path, size: int) -> None:
    """Time what orthophotos, classifiers and comparisons add to a plain segmentation."""
    laser, camera, out = work / f"laser{size}", work / f"camera{size}", work / "out"
    cloud, ortho, stems = (laser / f"forest.{suffix}" for suffix in ("laz", "tif", "reference.csv"))
    photo_cloud, model = camera / "forest.laz", work / "species"
    if not photo_cloud.exists():
        time_pc3d("simulate", "-o", laser, "--size", size, "--ortho")
        time_pc3d("simulate", "-o", camera, "--size", size, "--sensor", "photo")
    if not (model / "card.json").exists():
        alone = shutil.copy(cloud, work / "alone.laz")  # so that no photo lies beside it
        time_pc3d("train", "species", alone, stems, "--label", "form", "--steps", 20, "-o", model)

    plain = median_run("segment", cloud, "-o", out)
    trees, hectares = plain.summary["counts"]["trees"], size**2 / 1e4
    print(f"segment: {plain.seconds:.2f} s, {trees:,} trees on {hectares:g} ha")
    for crowns in "none", "crowns":
        run = median_run("segment", cloud, "-o", out, "--ortho", ortho, "--crowns", crowns)
        print(f"--crowns {crowns}: {(run.seconds - plain.seconds) / hectares:+.2f} s a hectare")
    run = median_run("segment", cloud, "-o", out, "--species", model)
    print(f"--species: {trees / (run.seconds - plain.seconds):,.0f} trees a second of added time")

    time_pc3d("segment", cloud, "-o", out, "--ortho", ortho, "--chips", work / "chips")
    for name in "health", model:
        run = median_run("classify", name, work / "chips", "-o", work / "labels.csv")
        print(f"classify {name}: {run.summary['files'] / run.seconds:,.0f} files a second")

    both = plain.seconds + median_run("segment", photo_cloud, "-o", out).seconds
    run = median_run("compare", cloud, photo_cloud, "-o", work / "compared")
    print(f"compare: {run.seconds / both:.2f} times two segmentations, {run.peak_mb:.0f} MB")


@main.command()
@click.argument("work", type=Path)
@click.option("--points", default=4.4e6, help="The number of points in the simulated survey.")
def report(work: Path, points: float) -> None:
    """Time the writing of a report, and its use in headless Chromium."""
    work.mkdir(parents=True, exist_ok=True)
    cloud, folder, path = work / "survey.laz", work / "survey", work.absolute() / "report.html"
    write_mosaic(cloud, None, "als", points)
    counts = time_pc3d("segment", cloud, "-o", folder, "--method", "watershed").summary["counts"]
    fastest = min(time_pc3d("report", folder, "-o", path) for _ in range(3))
    print(f"{counts['trees']:,} trees, {counts['points']:,} points")
    print(f"write: {fastest.seconds:.1f} s, {path.stat().st_size / 1e6:.1f} MB")
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 850})
        actions = {
            "open": lambda: (page.goto(path.as_uri()), page.wait_for_selector("#legend span")),
            "click": lambda: page.locator("#map").click(),
            "repaint": lambda: page.select_option("#basemap", "Nothing"),
            "sort": lambda: page.locator("#trees th", has_text="Height").first.click(),
        }
        for name, act in actions.items():
            started = time.perf_counter()
            act()
            page.evaluate(_WAIT_FOR_PAINT)
            print(f"{name}: {time.perf_counter() - started:.2f} s")


@main.command()
@click.argument("data", type=EXISTING_PATH)
@click.argument("work", type=EXISTING_PATH)
@click.option("--side", default=6000, help="The side of the orthophotos, in pixels.")
def images(data: Path, work: Path, side: int) -> None:
    """Time `inspect` and `map`. WORK holds the models of `tools.images`."""
    model, output = work / "bark", work / "out"
    trunk, detector = bark(2000, (4016, 416)).rgb, Detector(open_model(model, KIND))
    frames = [trunk[top : top + 416] for top in range(0, 3600, 6)]
    started = time.perf_counter()
    count = sum(1 for _ in ordered_map(detector.detect, frames, count_cores()))
    print(f"detection at 416 px: {count / (time.perf_counter() - started):.0f} frames a second")
    video = write_video(work / "trunk.mp4", trunk, 416, 6)
    run = time_pc3d("inspect", video, "--model", model, "-o", output)
    rate = run.summary["counts"]["frames"] / run.seconds
    print(f"inspect: {rate:.0f} frames a second, {run.peak_mb:.0f} MB")
    for name, pattern in _PICTURES.items():
        ortho = work / f"{name}_{side}.tif"
        if not ortho.exists():
            _write_ortho(ortho, sorted(data.glob(pattern)), side)
        run = time_pc3d("map", ortho, "--model", work / name, "-o", output)
        print(f"map {name}: {side**2 / 1e6 / run.seconds:.1f} MP a second, {run.peak_mb:.0f} MB")


def _write_ortho(path: Path, pictures: list[Path], side: int) -> None:
    """Write a square mosaic of pictures of one size, with pixels of 10 cm."""
    tiles = np.array([read_photo(picture)[..., :3].transpose(2, 0, 1) for picture in pictures])
    transform = rasterio.Affine(0.1, 0, 500_000, 0, -0.1, 5_400_000)
    profile = {"dtype": "uint8", "tiled": True, "compress": "jpeg", "bigtiff": "if_safer"}
    step, rng = tiles.shape[2], np.random.default_rng(0)
    with rasterio.open(path, "w", "GTiff", side, side, 3, _CRS, transform, **profile) as raster:
        for top in range(0, side, step):
            row = np.concatenate(rng.choice(tiles, side // step + 1), 2)[:, : side - top, :side]
            raster.write(row, window=Window(0, top, side, row.shape[1]))


if __name__ == "__main__":
    main()
