"""Time `map` and `inspect` (docs/measurements.md). Run it on a quiet machine.

python -m tools.image_speed DATA WORK    # WORK has the models of tools/images.py and bark.py
"""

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
from tools.timings import pc3d

_CRS = "EPSG:32632"
_PICTURES = {
    "larch0": "health/larch/images/*.jpg",
    "burnt1": "masks/burnt/images/*.jpg",
    "oak0": "fusion/MLBS_*.tif",
}


def write_ortho(path: Path, pictures: list[Path], side: int) -> None:
    """Write a square mosaic of pictures of one size, with pixels of 10 cm."""
    tiles = np.array([read_photo(picture)[..., :3].transpose(2, 0, 1) for picture in pictures])
    transform = rasterio.Affine(0.1, 0, 500_000, 0, -0.1, 5_400_000)
    profile = {"dtype": "uint8", "tiled": True, "compress": "jpeg", "bigtiff": "if_safer"}
    step, rng = tiles.shape[2], np.random.default_rng(0)
    with rasterio.open(path, "w", "GTiff", side, side, 3, _CRS, transform, **profile) as raster:
        for top in range(0, side, step):
            row = np.concatenate(rng.choice(tiles, side // step + 1), 2)[:, : side - top, :side]
            raster.write(row, window=Window(0, top, side, row.shape[1]))


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("work", type=click.Path(exists=True, path_type=Path))
@click.option("--side", default=6000, help="The side of the orthophotos, in pixels.")
def main(data: Path, work: Path, side: int) -> None:
    """Print the speed and the peak memory of each job."""
    model, output = work / "bark", work / "out"
    trunk, detector = bark(2000, (4016, 416)).rgb, Detector(open_model(model, KIND))
    frames = [trunk[top : top + 416] for top in range(0, 3600, 6)]
    start = time.perf_counter()
    count = sum(1 for _ in ordered_map(detector.detect, frames, count_cores()))
    click.echo(f"detection at 416 px: {count / (time.perf_counter() - start):.0f} frames a second")
    video = write_video(work / "trunk.mp4", trunk, 416, 6)
    seconds, peak, run = pc3d("inspect", video, "--model", model, "-o", output, runs=1)
    click.echo(f"inspect: {run['counts']['frames'] / seconds:.0f} frames a second, {peak:.0f} MB")
    for name, pattern in _PICTURES.items():
        ortho = work / f"{name}_{side}.tif"
        if not ortho.exists():
            write_ortho(ortho, sorted(data.glob(pattern)), side)
        seconds, peak, run = pc3d("map", ortho, "--model", work / name, "-o", output, runs=1)
        rate, scaled = np.array([side**2, np.prod(run["images"][0]["worked_at"])]) / 1e6 / seconds
        click.echo(f"map {name}: {rate:.1f} MP a second, {scaled:.1f} at its scale, {peak:.0f} MB")


if __name__ == "__main__":
    main()
