"""Time what orthophotos, classifiers and comparisons add, on a simulated stand.

    python -m tools.timings WORK --size 250

WORK gets the stand and a species model, which later runs reuse. Run it on a quiet machine.
"""

import json
import shutil
from pathlib import Path
from statistics import median

import click

from tools.benchmark import time_pc3d


def pc3d(*arguments: object, runs: int = 3) -> tuple[float, float, dict]:
    """Return the median seconds, the peak megabytes and the JSON summary of a pc3d command."""
    seconds, _, peaks, outputs = zip(*(time_pc3d(*arguments) for _ in range(runs)), strict=True)
    return median(seconds), max(peaks), json.loads(outputs[-1])


@click.command(help=__doc__)
@click.argument("work", type=Path)
@click.option("--size", default=250)
def main(work: Path, size: int) -> None:
    """Time each feature against a plain segmentation."""
    laser, camera, out = work / f"laser{size}", work / f"camera{size}", work / "out"
    cloud, ortho, stems = (laser / f"forest.{suffix}" for suffix in ("laz", "tif", "reference.csv"))
    photo_cloud, model = camera / "forest.laz", work / "species"
    if not photo_cloud.exists():
        time_pc3d("simulate", "-o", laser, "--size", size, "--ortho")
        time_pc3d("simulate", "-o", camera, "--size", size, "--sensor", "photo")
    if not (model / "card.json").exists():
        alone = shutil.copy(cloud, work / "alone.laz")  # so that no photo lies beside it
        time_pc3d("train", "species", alone, stems, "--label", "form", "--steps", 20, "-o", model)

    plain, peak, run = pc3d("segment", cloud, "-o", out)
    trees, hectares = run["counts"]["trees"], size**2 / 1e4
    click.echo(f"segment: {plain:.2f} s, {peak:.0f} MB, {trees:,} trees on {hectares:g} ha")
    for crowns in "none", "crowns":
        seconds, peak, _ = pc3d("segment", cloud, "-o", out, "--ortho", ortho, "--crowns", crowns)
        added = (seconds - plain) / hectares
        click.echo(f"--ortho, --crowns {crowns}: {added:+.2f} s a hectare, {peak:.0f} MB")
    seconds = pc3d("segment", cloud, "-o", out, "--species", model)[0]
    click.echo(f"--species: {trees / (seconds - plain):,.0f} trees a second of added time")

    time_pc3d("segment", cloud, "-o", out, "--ortho", ortho, "--chips", work / "chips")
    for name in "health", model:
        seconds, _, summary = pc3d("classify", name, work / "chips", "-o", work / "labels.csv")
        click.echo(f"classify {Path(name).name}: {summary['files'] / seconds:,.0f} files a second")

    seconds, peak, _ = pc3d("compare", cloud, photo_cloud, "-o", work / "compared")
    ratio = seconds / (plain + pc3d("segment", photo_cloud, "-o", out)[0])
    click.echo(f"compare: {seconds:.2f} s, {ratio:.2f} times two segmentations, {peak:.0f} MB")


if __name__ == "__main__":
    main()
