"""Train a defect model on synthetic bark, and measure holes of known size (docs/measurements.md).

python -m tools.bark WORK
"""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import click
import cv2
import numpy as np
import pandas as pd
import shapely
from PIL import Image
from rasterio.features import rasterize
from shapely import affinity

import pc3d
from pc3d.reporting.pictures import describe_pixel_training

HOLE, CRACK = 1, 2

_FINE = 4  # samples along a pixel's side
_FOV = 50  # degrees


@dataclass(frozen=True)
class Bark:
    rgb: np.ndarray
    mask: np.ndarray
    holes: list[shapely.Geometry]  # in pixels
    cracks: list[shapely.Geometry]  # their middle lines


def bark(seed: int, shape: tuple[int, int] = (480, 640), cell: int = 160) -> Bark:
    """Furrowed and mottled, with at most one hole or crack in each `cell` of pixels."""
    rng = np.random.default_rng(seed)

    def noise(down: float, across: float) -> np.ndarray:
        coarse = rng.normal(0, 1, (int(shape[0] / down) + 2, int(shape[1] / across) + 2))
        return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)[..., None]

    furrows = np.tanh(3 * abs(noise(rng.uniform(40, 90), rng.uniform(8, 18)) + 0.3 * noise(9, 5)))
    colour = rng.uniform(110, 170) * np.array([1, rng.uniform(0.8, 0.95), rng.uniform(0.6, 0.8)])
    rgb = colour * (0.5 + 0.5 * furrows) * (1 + 0.1 * noise(80, 80) + 0.08 * noise(3, 2))
    rgb += (noise(30, 30) - 1.3).clip(0, 1) * [30, 50, 30]  # lichen
    mask, holes, cracks = np.zeros(shape, np.uint8), [], []
    for corner in product(*(range(0, side - cell + 1, cell) for side in shape[::-1])):
        middle = np.add(corner, cell * rng.uniform(0.4, 0.6, 2))
        kind = rng.choice([0, HOLE, CRACK], p=[0.45, 0.35, 0.2])
        if kind == HOLE:
            circle = shapely.Point(middle).buffer(cell * rng.uniform(0.06, 0.3))
            oval = affinity.scale(circle, rng.uniform(0.6, 1))
            holes.append(outline := affinity.rotate(oval, rng.uniform(0, 180)))
        elif kind == CRACK:
            along = np.linspace(-1, 1, 6) * cell * rng.uniform(0.22, 0.35)
            cracks.append(shapely.LineString(middle + np.c_[rng.normal(0, 0.025 * cell, 6), along]))
            outline = cracks[-1].buffer(rng.uniform(2.5, 4.5), cap_style="flat")
        else:
            continue
        fine = affinity.scale(
            affinity.translate(outline, *-np.array(corner)), _FINE, _FINE, origin=(0, 0)
        )
        cover = rasterize([fine], (cell * _FINE,) * 2).reshape(cell, _FINE, -1, _FINE).mean((1, 3))
        at = np.s_[corner[1] : corner[1] + cell, corner[0] : corner[0] + cell]
        rgb[at] *= 1 - cover[..., None] * rng.uniform(0.7, 0.9)
        mask[at] = kind * (cover > 0.5)
    rgb = cv2.GaussianBlur(rgb, (0, 0), 0.7) + rng.normal(0, 3, rgb.shape)
    return Bark(rgb.clip(0, 255).astype(np.uint8), mask, holes, cracks)


def write_labelled(folder: Path, scenes: list[Bark]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for at, one in enumerate(scenes):
        Image.fromarray(one.rgb).save(folder / f"{at}.jpg", quality=92)
        Image.fromarray(one.mask).save(folder / f"{at}.png")
    rows = (f"{at}.jpg,{at}.png,trunk {at}\n" for at in range(len(scenes)))
    (table := folder / "labels.csv").write_text("".join(["file,mask,site\n", *rows]))
    return table


def write_video(path: Path, rgb: np.ndarray, height: int, step: int, codec: str = "mp4v") -> Path:
    """The camera goes down the trunk, by `step` pixels a frame."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 30, (rgb.shape[1], height))
    for top in range(0, len(rgb) - height + 1, step):
        writer.write(cv2.cvtColor(rgb[top : top + height], cv2.COLOR_RGB2BGR))
    writer.release()
    return path


@click.command(help=__doc__)
@click.argument("work", type=click.Path(path_type=Path))
def main(work: Path) -> None:
    if not ((model := work / "bark") / "card.json").exists():
        table = write_labelled(work / "bark_taught", [*map(bark, range(40))])
        card = pc3d.train("defects", table, model, classes="hole,crack")
        click.echo("\n".join(describe_pixel_training(card, str(model))))
    scenes, errors, false = [*map(bark, range(1000, 1040))], [], 0
    folder = write_labelled(work / "bark_tested", scenes).parent
    for at, scene in enumerate(scenes):
        distance = 0.5 + at / 40
        pixel = 2000 * distance * np.tan(np.radians(_FOV / 2)) / scene.rgb.shape[1]
        found = pc3d.inspect(folder / f"{at}.jpg", model=model, distance=distance, fov=_FOV).defects
        boxes = shapely.box(*found[["xmin", "ymin", "xmax", "ymax"]].to_numpy().T)
        false += int(
            (~shapely.intersects(boxes, shapely.union_all(scene.holes + scene.cracks))).sum()
        )
        for label, column, sizes in (
            ("hole", "area_mm2", {one: one.area * pixel**2 for one in scene.holes}),
            ("crack", "length_mm", {one: one.length * pixel for one in scene.cracks}),
        ):
            for shape, size in sizes.items():
                rows = found[shapely.intersects(boxes, shape) & (found["label"] == label)]
                errors.append((f"{label} {column}", abs(rows[column].max() / size - 1)))
    for name, one in pd.DataFrame(errors).groupby(0)[1]:
        click.echo(
            f"{name}: {one.count()} of {len(one)} found; error: median {one.median():.1%}, "
            f"worst {one.max():.1%}; {(one <= 0.05).sum()} within 5%"
        )
    click.echo(f"{false} false")


if __name__ == "__main__":
    main()
