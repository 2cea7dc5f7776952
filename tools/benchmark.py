"""Time `pc3d segment`, stage by stage, against the floor: reading and rewriting the same LAZ file.

    python tools/benchmark.py                        # every method, on a simulated plot
    python tools/benchmark.py --plot MixedConifer.laz --points 1e6 --method learned
    python tools/benchmark.py --cloud survey.laz     # a file of your own, as it is

The input is one height-normalised plot, mirrored over rolling terrain, with no classes. `als` keeps
the plot's density; `uav` jitters copies up to 250 points/m2. Run it on a quiet machine. The other
timing scripts take their helpers from this one.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

EXISTING_PATH = click.Path(exists=True, path_type=Path)

_FLOOR = "import laspy, sys; [laspy.read(path).write(sys.argv[-1]) for path in sys.argv[1:-1]]"
_METHODS = "learned", "watershed", "ams3d", "layer-stacking", "li", "rhcsa"
_KINDS = "als", "uav"
_UAV_DENSITY = 250  # points a square metre


class Timing(NamedTuple):
    """The cost of a process, and what it printed."""

    seconds: float
    peak_mb: float
    output: str

    @property
    def summary(self) -> Any:
        """The summary that a pc3d command printed as JSON."""
        return json.loads(self.output)


def time_python(*arguments: object) -> Timing:
    """Run Python with these arguments in a new process, and measure it."""
    started, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert process.stdout
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"this command failed: {' '.join(command)}")
    peak_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Timing(time.perf_counter() - started, peak_mb, output)


def time_pc3d(*arguments: object) -> Timing:
    """Measure a pc3d command that replaces its earlier output and prints JSON."""
    return time_python("-m", "pc3d", *arguments, "--overwrite", "--json")


def time_floor(clouds: list[Path], scratch: Path) -> float:
    """Return the seconds that laspy takes just to read and rewrite these clouds."""
    return time_python("-c", _FLOOR, *clouds, scratch / "floor.laz").seconds


def call_in_subprocess(function: Callable[..., None], *arguments: object) -> None:
    """Call a function in another process, so that its memory is no part of any measured peak."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(function, *arguments).result()


def mirror(xy: np.ndarray, cell: np.ndarray, size: Any) -> np.ndarray:
    """Move a plot's local coordinates to a cell of a mosaic, mirrored so that the edges meet."""
    return np.where(cell % 2, size - xy, xy) + cell * size


def write_mosaic(path: Path, plot: Path | None, kind: str, points: float) -> None:
    """Write about this many points: copies of a normalised plot, on rolling terrain."""
    import laspy

    import pc3d

    if plot:
        source = laspy.read(plot)
        heights = np.asarray(source.z)
    else:
        forest = pc3d.simulate(stand="conifer", size=90, density=3.5, noise=0, seed=4)
        source, heights = forest.cloud, forest.heights
    xy, count = source.xyz[:, :2] - source.xyz[:, :2].min(0), len(source)
    size, rng = xy.max(0) + 0.01, np.random.default_rng(0)
    copies = round(_UAV_DENSITY * size.prod() / count) if kind == "uav" else 1
    plots = max(1, points / count / copies)
    columns = round(plots**0.5)
    rows = round(plots / columns)
    header = laspy.LasHeader(version="1.2", point_format=1)
    with laspy.open(path, "w", header=header) as writer:
        for row, column, copy in product(range(rows), range(columns), range(copies)):
            jitter = rng.normal(0, [0.2, 0.2, 1] if copy else 0, (count, 3))
            x, y = mirror((xy + jitter[:, :2]).clip(0, size), np.array([column, row]), size).T
            hills = 0.07 * (x + y) + 6 * np.sin(x / 55) * np.cos(y / 70)
            hills += 1.5 * np.sin((x + y) / 20)
            records = laspy.ScaleAwarePointRecord.zeros(count, header=header)
            records.x, records.y = x + 500_000, y + 5_000_000
            records.z = 500 + hills + heights + jitter[:, 2] * np.where(heights < 0.5, 0.02, 0.1)
            records.gps_time = writer.header.point_count * 1e-5 + np.arange(count) * 1e-5
            for name in "intensity", "return_number", "number_of_returns":
                records[name] = source[name]
            writer.write_points(records)


def measure(cloud: Path, scratch: Path, flags: list[str], runs: int) -> str:
    """Describe the run of `pc3d segment` that has the median ratio to the floor."""
    command = ["segment", cloud, "-o", scratch / "out", *flags]
    time_pc3d(*command)  # compiles the kernels, if need be
    pairs = [(time_floor([cloud], scratch), time_pc3d(*command)) for _ in range(runs)]
    floor, median = sorted(pairs, key=lambda pair: pair[1].seconds / pair[0])[runs // 2]
    run, peak_mb = median.summary, max(timing.peak_mb for _, timing in pairs)
    stages = {"start-up": median.seconds - run["seconds"].pop("total"), **run["seconds"]}
    return (
        f"{run['counts']['points']:,} points, {run['counts']['trees']:,} trees: "
        f"{median.seconds:.2f} s, {median.seconds / floor:.2f}x the floor of {floor:.2f} s, "
        f"{peak_mb:.0f} MB\n"
        f"    wall clock:        {_list_seconds(stages)}\n"
        f"    summed over tiles: {_list_seconds(run['tile_seconds'])}"
    )


def _list_seconds(seconds: dict[str, float]) -> str:
    """Return each step and its seconds, on one line."""
    return ", ".join(f"{step} {value:.2f} s" for step, value in seconds.items())


@click.command(help=__doc__)
@click.option("--kind", "kinds", type=click.Choice(_KINDS), multiple=True, default=_KINDS)
@click.option("--method", "methods", multiple=True, default=_METHODS)
@click.option("--points", default=1e7)
@click.option("--plot", type=EXISTING_PATH)
@click.option("--cloud", type=EXISTING_PATH)
@click.option("--ground", default="auto")
@click.option("--device", default="cpu")
@click.option("--runs", default=3)
def main(cloud: Path | None, ground: str, device: str, runs: int, **options: Any) -> None:
    """Time each method on each kind of input."""
    with tempfile.TemporaryDirectory() as scratch:
        for kind in [cloud.name] if cloud else options["kinds"]:
            path = cloud or Path(scratch, f"{kind}.laz")
            if not cloud:
                call_in_subprocess(write_mosaic, path, options["plot"], kind, options["points"])
            for method in options["methods"]:
                flags = ["--method", method, "--ground", ground, "--device", device]
                click.echo(f"{kind}: {method}, {measure(path, Path(scratch), flags, runs)}")


if __name__ == "__main__":
    main()
