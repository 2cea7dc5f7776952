"""Time `pc3d segment`, stage by stage, against the floor: reading and rewriting the same LAZ file.

    python tools/benchmark.py                        # every method, on a simulated plot
    python tools/benchmark.py --plot MixedConifer.laz --points 1e6 --method learned
    python tools/benchmark.py --cloud survey.laz     # a file of your own, as it is

The input is one height-normalised plot, mirrored over rolling terrain, with no classes. `als` keeps
the plot's density; `uav` jitters copies up to 250 points/m2. Run it on a quiet machine.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import click

FLOOR = "import laspy, sys; [laspy.read(one).write(sys.argv[-1]) for one in sys.argv[1:-1]]"


def write_mosaic(path: Path, plot: Path | None, kind: str, points: float) -> None:
    import laspy
    import numpy as np

    import pc3d

    if plot:
        source = laspy.read(plot)
        heights = np.asarray(source.z)
    else:
        forest = pc3d.simulate(stand="conifer", size=90, density=3.5, noise=0, seed=4)
        source, heights = forest.cloud, forest.heights
    own = source.xyz[:, :2] - source.xyz[:, :2].min(0)
    size, rng = own.max(0) + 0.01, np.random.default_rng(0)
    copies = round(250 * size.prod() / len(own)) if kind == "uav" else 1
    plots = max(1, points / len(own) / copies)
    across = round(plots**0.5)
    header = laspy.LasHeader(version="1.2", point_format=1)
    with laspy.open(path, "w", header=header) as writer:
        for row, column, copy in product(
            range(round(plots / across)), range(across), range(copies)
        ):
            blur = rng.normal(0, [0.2, 0.2, 1], (len(own), 3)) * (copy > 0)
            xy, cell = (own + blur[:, :2]).clip(0, size), np.array([column, row])
            x, y = (np.where(cell % 2, size - xy, xy) + cell * size).T
            hills = (
                0.07 * (x + y) + 6 * np.sin(x / 55) * np.cos(y / 70) + 1.5 * np.sin((x + y) / 20)
            )
            records = laspy.ScaleAwarePointRecord.zeros(len(own), header=header)
            records.x, records.y = x + 500_000, y + 5_000_000
            records.z = 500 + hills + heights + blur[:, 2] * np.where(heights < 0.5, 0.02, 0.1)
            records.gps_time = writer.header.point_count * 1e-5 + np.arange(len(own)) * 1e-5
            for name in "intensity", "return_number", "number_of_returns":
                records[name] = source[name]
            writer.write_points(records)


def timed(*words: str | Path) -> tuple[float, float, str]:
    """Seconds, peak megabytes and output of a Python process."""
    began = time.perf_counter()
    job = subprocess.Popen([sys.executable, *words], stdout=subprocess.PIPE, text=True)
    assert job.stdout
    printed = job.stdout.read()
    _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise click.ClickException(f"failed: {words}")
    return (
        time.perf_counter() - began,
        usage.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10),
        printed,
    )


def measure(cloud: Path, scratch: Path, method: str, ground: str, device: str, runs: int) -> str:
    job = "-m", "pc3d", "segment", cloud, "-o", scratch / "out", "--overwrite", "--json"
    job += "--method", method, "--ground", ground, "--device", device  # type: ignore[assignment]
    timed(*job)  # compiles the kernels, if need be
    pairs = [
        (timed("-c", FLOOR, cloud, scratch / "floor.laz")[0], *timed(*job)) for _ in range(runs)
    ]
    floor, seconds, _, printed = sorted(pairs, key=lambda one: one[1] / one[0])[runs // 2]
    run, peak = json.loads(printed), max(one[2] for one in pairs)
    stages = {"start-up": seconds - run["seconds"].pop("total"), **run["seconds"]}
    return (
        f"{method}, {run['counts']['points']:,} points, {run['counts']['trees']:,} trees: "
        f"{seconds:.2f} s, {seconds / floor:.2f}x the floor of {floor:.2f} s, {peak:.0f} MB\n"
        f"    wall clock:        {_listed(stages)}\n"
        f"    summed over tiles: {_listed(run['tile_seconds'])}"
    )


def _listed(seconds: dict[str, float]) -> str:
    return ", ".join(f"{stage} {value:.2f}" for stage, value in seconds.items())


@click.command(help=__doc__)
@click.option(
    "--kind", "kinds", type=click.Choice(["als", "uav"]), multiple=True, default=["als", "uav"]
)
@click.option(
    "--method",
    "methods",
    multiple=True,
    default=["learned", "watershed", "ams3d", "layer-stacking", "li", "rhcsa"],
)
@click.option("--points", default=1e7)
@click.option("--plot", type=click.Path(exists=True, path_type=Path))
@click.option("--cloud", type=click.Path(exists=True, path_type=Path))
@click.option("--ground", default="auto")
@click.option("--device", default="cpu")
@click.option("--runs", default=3)
def main(
    kinds: list[str],
    methods: list[str],
    points: float,
    plot: Path | None,
    cloud: Path | None,
    ground: str,
    device: str,
    runs: int,
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for kind in [cloud.name] if cloud else kinds:
            path = cloud or Path(folder, f"{kind}.laz")
            if not cloud:
                # Elsewhere, or this process's memory would count towards its children's peak.
                with ProcessPoolExecutor(1) as pool:
                    pool.submit(write_mosaic, path, plot, kind, points).result()
            for method in methods:
                click.echo(f"{kind}: {measure(path, Path(folder), method, ground, device, runs)}")


if __name__ == "__main__":
    main()
