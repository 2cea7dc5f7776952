"""Time every job on small and large inputs of many kinds, by its command and by its function.

    python -m tools.wide WORK

WORK keeps the inputs: simulated plots, mirrored into mosaics. The large ones have nine times the
points of the small. Run it on a quiet machine. For jobs on images, see `tools.speed`.
"""

import shutil
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np

from tools.benchmark import call_in_subprocess, mirror, time_floor, time_python

# For each kind of input: the options of `simulate`, and the plots across its small mosaic.
KINDS: dict[str, tuple[dict[str, Any], int]] = {
    "sparse steep": ({"stand": "conifer", "size": 200, "density": 1.5, "slope": 35}, 2),
    "medium flat": ({"stand": "broadleaf", "size": 100, "density": 20, "slope": 0}, 1),
    "dense": ({"stand": "closed", "size": 40, "sensor": "uav", "density": 300}, 1),
    "colour 1.4": ({"stand": "mixed", "size": 100, "density": 30}, 1),
    "photogrammetry": ({"stand": "mixed", "size": 100, "sensor": "photo", "density": 30}, 1),
    "many files": ({"stand": "mixed", "size": 25, "density": 8}, 11),
}
# For each row of the table: the function, its inputs and its keywords.
JOBS: list[tuple[str, list[str], dict[str, Any]]] = [
    *(("segment", [kind], {}) for kind in KINDS),
    ("segment", ["dense"], {"method": "stems"}),
    ("segment", ["sparse steep"], {"ground": "ptd"}),
    ("ground", ["medium flat"], {}),
    ("info", ["medium flat"], {}),
    ("info", ["many files"], {}),
    ("evaluate", ["result", "stems"], {}),
    ("evaluate", ["result", "labels"], {}),
    ("evaluate", ["medium flat", "stems"], {}),
    ("tune", ["medium flat", "stems"], {}),
    ("compare", ["colour 1.4", "photogrammetry"], {}),
    ("report", ["result"], {}),
]


def write_inputs(folder: Path, scale: int) -> None:
    """Write each kind of input, with `scale` times the plots across of the small mosaic."""
    import laspy
    import pandas as pd

    import pc3d

    (folder / "many files").mkdir(parents=True, exist_ok=True)
    for kind, (scan, across) in KINDS.items():
        forest, size = pc3d.simulate(seed=77, **scan), scan["size"]
        las, corner = forest.cloud, forest.cloud.xyz[:, :2].min(0).round()
        xy, tops = las.xyz[:, :2] - corner, forest.trees[["x", "y"]].to_numpy() - corner
        if kind == "colour 1.4":
            las = laspy.convert(las, point_format_id=7, file_version="1.4")
            tint = np.random.default_rng(0).integers(5000, 30_000, len(las))
            las.red, las.blue = tint, tint // 2
            las.green = np.where(forest.labels > 0, tint + 9000, tint)
        records, stems, labels = [], [], []
        for number, cell in enumerate(np.array([*product(range(across * scale), repeat=2)])):
            las.x, las.y = (corner + mirror(xy, cell, size)).T
            records.append(las.points.array.copy())
            top_x, top_y = (corner + mirror(tops, cell, size)).T
            stems.append(forest.trees[["height_m"]].assign(x=top_x, y=top_y))
            labels.append(np.where(forest.labels > 0, forest.labels + number * len(tops), 0))
            if kind == "many files":
                las.write(folder / kind / f"{number}.laz")
        if kind != "many files":
            las.points = laspy.PackedPointRecord(np.concatenate(records), las.point_format)
            las.write(folder / f"{kind}.laz")
        if kind == "medium flat":
            pd.concat(stems).to_csv(folder / "stems.csv", index=False)
            las.add_extra_dim(laspy.ExtraBytesParams("treeID", "i4"))
            las.treeID = np.concatenate(labels)
            las.write(folder / "labels.laz")
    pc3d.segment(folder / "medium flat.laz", folder / "result", overwrite=True)


def measure(folder: Path, job: str, inputs: list[str], keywords: dict[str, Any]) -> list[str]:
    """Return a job's figures, in the order of the table's columns."""
    paths = [str(min(folder.glob(f"{name}*"))) for name in inputs]
    out = folder / {"tune": "out.toml", "report": "out.html"}.get(job, "out")
    keywords = keywords if job == "info" else keywords | {"output": str(out)}
    flags = [f"--{name}={value}" for name, value in keywords.items()]
    call = f"import pc3d; pc3d.{job}(*{paths}, **{keywords})"
    timings = []
    for arguments in ["-m", "pc3d", job, *paths, *flags], ["-c", call]:
        shutil.rmtree(out) if out.is_dir() else out.unlink(missing_ok=True)
        timings.append(time_python(*arguments))
    command, function = timings
    clouds = []
    for name in inputs:
        source = "medium flat" if name == "result" else name
        clouds += [*folder.glob(f"{source}/*.laz"), *folder.glob(f"{source}.laz")]
    figures = command.seconds, function.seconds, command.seconds / time_floor(clouds, folder)
    return [*(f"{figure:.1f}" for figure in figures), f"{command.peak_mb:.0f}"]


@click.command(help=__doc__)
@click.argument("work", type=Path)
def main(work: Path) -> None:
    """Print a Markdown table with a row for each job."""
    scales = {work / "small": 1, work / "large": 3}
    for folder, scale in scales.items():
        if not (folder / "result").exists():
            call_in_subprocess(write_inputs, folder, scale)
    print("| Job | Command, s | Function, s | Times the floor | Peak MB |")
    print("|---|---|---|---|---|")
    for job, inputs, keywords in JOBS:
        label = " ".join([f"`{job}`", ", ".join(inputs), *map("({})".format, keywords.values())])
        small, large = (measure(folder, job, inputs, keywords) for folder in scales)
        cells = [", ".join(pair) for pair in zip(small, large, strict=True)]
        print(f"| {label} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
