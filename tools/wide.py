"""Time every job on small and large inputs of many kinds, by its command and by its function.

    python -m tools.wide WORK [--only WORD]

WORK keeps the inputs: simulated plots, mirrored into mosaics. The large ones have nine times the
points of the small. Run it on a quiet machine. For jobs on images, see `tools.timings` and
`tools.image_speed`.
"""

import shutil
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import click

from tools.benchmark import FLOOR, timed

# Each kind's scan, and the plots across its small mosaic.
KINDS: dict[str, tuple[dict[str, Any], int]] = {
    "sparse steep": ({"stand": "conifer", "size": 200, "density": 1.5, "slope": 35}, 2),
    "medium flat": ({"stand": "broadleaf", "size": 100, "density": 20, "slope": 0}, 1),
    "dense": ({"stand": "closed", "size": 40, "sensor": "uav", "density": 300}, 1),
    "colour 1.4": ({"stand": "mixed", "size": 100, "density": 30}, 1),
    "photogrammetry": ({"stand": "mixed", "size": 100, "sensor": "photo", "density": 30}, 1),
    "many files": ({"stand": "mixed", "size": 25, "density": 8}, 11),
}
# The function, its arguments, and its keywords.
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
    import laspy
    import numpy as np
    import pandas as pd

    import pc3d

    for kind, (scan, across) in KINDS.items():
        forest, size = pc3d.simulate(seed=77, **scan), scan["size"]
        las, own = forest.cloud, forest.cloud.xyz[:, :2]
        if kind == "colour 1.4":
            las = laspy.convert(las, point_format_id=7, file_version="1.4")
            tint = np.random.default_rng(0).integers(5000, 30_000, len(las))
            las.red, las.green, las.blue = tint, tint + 9000 * (forest.labels > 0), tint // 2
        corner, parts, stems, labels = own.min(0).round(), [], [], []
        for number, cell in enumerate(np.array([*product(range(across * scale), repeat=2)])):
            points, tops = (
                corner + cell * size + np.where(cell % 2, corner + size - xy, xy - corner)
                for xy in (own, forest.trees[["x", "y"]].to_numpy())
            )
            las.x, las.y = points.T
            parts.append(las.points.array.copy())
            stems.append(forest.trees[["height_m"]].assign(x=tops[:, 0], y=tops[:, 1]))
            labels.append((forest.labels > 0) * (forest.labels + number * len(tops)))
            if kind == "many files":
                (folder / kind).mkdir(exist_ok=True)
                las.write(folder / kind / f"{number}.laz")
        if kind == "many files":
            continue
        las.points = laspy.PackedPointRecord(np.concatenate(parts), las.point_format)
        las.write(folder / f"{kind}.laz")
        if kind == "medium flat":
            pd.concat(stems).to_csv(folder / "stems.csv", index=False)
            las.add_extra_dim(laspy.ExtraBytesParams("treeID", "i4"))
            las.treeID = np.concatenate(labels)
            las.write(folder / "labels.laz")
    pc3d.segment(folder / "medium flat.laz", folder / "result", overwrite=True)


def measure(folder: Path, job: str, names: list[str], keywords: dict[str, Any]) -> list[float]:
    """Seconds and megabytes of the command, seconds of the function, and those of the floor."""
    paths = [str(min(folder.glob(f"{name}*"))) for name in names]
    out = folder / f"out{ {'tune': '.toml', 'report': '.html'}.get(job, '') }"
    written = {} if job == "info" else {"output": str(out)}
    flags = [f"--{name}={value}" for name, value in (keywords | written).items()]
    call = f"import pc3d; pc3d.{job}(*{paths}, **{keywords | written})"
    found = []
    for words in ("-m", "pc3d", job, *paths, *flags), ("-c", call):
        shutil.rmtree(out) if out.is_dir() else out.unlink(missing_ok=True)
        found.append(timed(*words))
    named = (folder / name.replace("result", "medium flat") for name in names)
    clouds = [
        path for one in named for path in (*one.glob("*.laz"), *folder.glob(f"{one.name}.laz"))
    ]
    return [*found[0][:2], found[1][0], timed("-c", FLOOR, *clouds, folder / "floor.laz")[0]]


@click.command(help=__doc__)
@click.argument("work", type=click.Path(path_type=Path))
@click.option("--only", default="", help="The rows that have this word.")
def main(work: Path, only: str) -> None:
    folders = {work / "small": 1, work / "large": 3}
    for folder, scale in folders.items():
        if not (folder / "result").exists():
            folder.mkdir(parents=True, exist_ok=True)
            with ProcessPoolExecutor(1) as pool:  # or its memory would count towards the peaks
                pool.submit(write_inputs, folder, scale).result()
    click.echo(
        "| Job | Command, s | Function, s | Times the floor | Peak MB |\n" + "|---" * 5 + "|"
    )
    for job, names, keywords in JOBS:
        label = " ".join([f"`{job}`", ", ".join(names), *(f"({one})" for one in keywords.values())])
        if only in label:
            small, large = (measure(folder, job, names, keywords) for folder in folders)
            cells = (
                f"{small[0]:.1f}, {large[0]:.1f}",
                f"{small[2]:.1f}, {large[2]:.1f}",
                f"{small[0] / small[3]:.1f}, {large[0] / large[3]:.1f}",
                f"{small[1]:.0f}, {large[1]:.0f}",
            )
            click.echo(f"| {label} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
