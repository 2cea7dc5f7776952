"""Time what orthophotos, classifiers and comparisons add, on a simulated stand.

    python -m tools.timings WORK --size 250

WORK gets the stand and a species model, which later runs reuse. Run it on a quiet machine.
"""

import json
from pathlib import Path

import click
import numpy as np

from tools.benchmark import timed


def pc3d(*words: str | Path | int, runs: int = 3) -> tuple[float, float, dict]:
    """The median seconds, the peak megabytes and the summary of a command."""
    timings = [timed("-m", "pc3d", *map(str, words), "--overwrite", "--json") for _ in range(runs)]
    seconds, peaks, printed = zip(*timings, strict=True)
    return float(np.median(seconds)), max(peaks), json.loads(printed[-1])


@click.command(help=__doc__)
@click.argument("work", type=click.Path(path_type=Path))
@click.option("--size", default=250)
def main(work: Path, size: int) -> None:
    laser, camera, out = work / f"laser{size}", work / f"camera{size}", work / "out"
    cloud, photos, ortho, model = (
        laser / "forest.laz",
        camera / "forest.laz",
        laser / "forest.tif",
        work / "species",
    )
    if not photos.exists():
        pc3d("simulate", "-o", laser, "--size", size, "--ortho", runs=1)
        pc3d("simulate", "-o", camera, "--size", size, "--sensor", "photo", runs=1)
    if not (model / "card.json").exists():
        (alone := work / "alone.laz").write_bytes(cloud.read_bytes())  # with no photo beside it
        stems = laser / "forest.reference.csv"
        pc3d(
            "train", "species", alone, stems, "--label", "form", "--steps", 20, "-o", model, runs=1
        )

    plain, peak, run = pc3d("segment", cloud, "-o", out)
    trees, hectares = run["counts"]["trees"], size**2 / 1e4
    click.echo(f"segment: {plain:.2f} s, {peak:.0f} MB, {trees:,} trees on {hectares:g} ha")
    for crowns in "none", "crowns":
        seconds, peak, _ = pc3d("segment", cloud, "-o", out, "--ortho", ortho, "--crowns", crowns)
        added = (seconds - plain) / hectares
        click.echo(f"--ortho, --crowns {crowns}: {added:+.2f} s a hectare, {peak:.0f} MB")
    seconds = pc3d("segment", cloud, "-o", out, "--species", model)[0]
    click.echo(f"--species: {trees / (seconds - plain):,.0f} trees a second of added time")

    pc3d("segment", cloud, "-o", out, "--ortho", ortho, "--chips", work / "chips", runs=1)
    for name in "health", model:
        seconds, _, said = pc3d("classify", name, work / "chips", "-o", work / "labels.csv")
        click.echo(f"classify {Path(name).name}: {said['files'] / seconds:,.0f} files a second")

    both = plain + pc3d("segment", photos, "-o", out)[0]
    seconds, peak, _ = pc3d("compare", cloud, photos, "-o", work / "compared")
    click.echo(
        f"compare: {seconds:.2f} s, {seconds / both:.2f} times two segmentations, {peak:.0f} MB"
    )


if __name__ == "__main__":
    main()
