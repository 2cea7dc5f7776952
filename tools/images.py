"""Train and test mask and defect models on the reference data (docs/measurements.md).

    python tools/images.py DATA WORK          # all of them: about 50 minutes on one core
    python tools/images.py DATA WORK burnt

Each is trained with the default options, and scored by what `map` or `inspect` makes of sites
that it has never seen. The scores that training prints are of other sites, and are validation.
"""

import json
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import shapely
from rasterio.features import rasterize

import pc3d
from pc3d.evaluation.scores import Score
from pc3d.io.layers import BOX_COLUMNS
from pc3d.io.models import open_model
from pc3d.io.photos import read_mask, read_photo
from pc3d.io.rasters import open_raster
from pc3d.jobs.inspect.detector import KIND, Detector
from pc3d.reporting.pictures import describe_pixel_training
from pc3d.training.images.defects import DefectScore
from pc3d.training.images.metrics import PixelScore, score_boxes

TABLES = {
    "larch": "health/larch/boxes.csv",
    "oak": "fusion/crowns.csv",
    "burnt": "masks/burnt/labels.csv",
    "halves": "masks/burnt/labels.csv",
    "wood": "masks/wood/labels.csv",
}

_FOLDS = 5
_TRIED = {"larch": 1, "oak": _FOLDS, "burnt": 2, "halves": 2, "wood": 1}  # of those folds


def divided(name: str, table: Path, fold: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Sites are dealt out to the folds in the order of their names."""
    rows = pd.read_csv(table)
    if "plot" in rows:
        rows = rows[rows["plot"].str.startswith("MLBS")]
        rows = rows.assign(image=rows["plot"] + ".tif")
    for column in {"file", "mask", "image"} & {*rows}:
        rows[column] = [str(table.absolute().parent / one) for one in rows[column]]
    sites = sorted({*rows["site"]})
    left_out = rows["site"].isin(sites[fold::_FOLDS])
    if name == "halves":  # of both photos, whose tiles are listed row by row
        left_out = (rows.groupby("site")["file"].rank(pct=True) > 0.5) == fold
    return rows[~left_out], rows[left_out]


def train(name: str, rows: pd.DataFrame, model: Path) -> None:
    rows.drop(columns="image", errors="ignore").to_csv(table := f"{model}.csv", index=False)
    given = [table, *rows["image"].unique()] if name == "oak" else [table]
    kind, target = "defects" if name == "wood" else "mask", "QURU" if name == "oak" else None
    card = pc3d.train(kind, given, model, target=target)
    click.echo("\n".join(describe_pixel_training(card, str(model))))


def mask_of(image: str, model: Path) -> tuple[np.ndarray, Any]:
    folder = model.with_name(f"{model.name}_maps") / Path(image).stem
    pc3d.map(image, folder, model=model, overwrite=True)
    with open_raster(folder / "mask.tif", placed=False) as raster:
        return raster.read(1) == 1, raster.transform


def score_larch(rows: pd.DataFrame) -> dict[str, Any]:
    model = rows["model"].iloc[0]
    folder = model.with_name(f"{model.name}_maps")
    found = pc3d.map([*rows["file"].unique()], folder, model=model, overwrite=True).table
    each = (
        score_boxes(
            true[BOX_COLUMNS].to_numpy(),
            found.loc[found["file"] == file, BOX_COLUMNS].to_numpy(),
            0.4,
        )
        for file, true in rows.groupby("file")
    )
    return sum(each, Score()).as_json()


def score_oak(rows: pd.DataFrame) -> dict[str, Any]:
    """Within the labelled boxes, of which the smaller has a pixel that two share."""
    score = PixelScore()
    for image, crowns in rows.groupby("image"):
        found, transform = mask_of(image, crowns["model"].iloc[0])
        boxes = shapely.box(*crowns[BOX_COLUMNS].to_numpy().T)
        order, kinds = (
            np.argsort(-shapely.area(boxes)),
            1 + (crowns["species"] == "QURU").to_numpy(),
        )
        pairs = zip(boxes[order], kinds[order], strict=True)
        true = rasterize(pairs, found.shape, transform=transform)
        score.add(true[true > 0] == 2, found[true > 0])
    return score.as_json()


def score_burnt(rows: pd.DataFrame) -> dict[str, Any]:
    score = PixelScore()
    for image, mask, model in rows[["file", "mask", "model"]].to_numpy():
        score.add(read_mask(Path(mask)) > 0, mask_of(image, model)[0])
    return score.as_json()


def score_wood(rows: pd.DataFrame) -> dict[str, Any]:
    """By the finder that `inspect` runs, since its table holds no outlines."""
    score, finder = DefectScore(), Detector(open_model(rows["model"].iloc[0], KIND))
    for image, mask in zip(rows["file"], rows["mask"], strict=True):
        true = read_mask(Path(mask))
        score.add(true, finder(read_photo(Path(image))), true >= 0)
    return score.as_json()


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("work", type=click.Path(path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice([*TABLES]))
def main(data: Path, work: Path, names: tuple[str, ...]) -> None:
    work.mkdir(parents=True, exist_ok=True)
    scorers = {"larch": score_larch, "oak": score_oak, "wood": score_wood}
    for name in names or TABLES:
        folds = []
        for fold in range(_TRIED[name]):
            (taught, tested), model = (
                divided(name, data / TABLES[name], fold),
                work / f"{name}{fold}",
            )
            if not (model / "card.json").exists():
                train(name, taught, model)
            folds.append(tested.assign(model=model))
        # Burnt's two sites are too unlike for one figure.
        for rows in folds if name == "burnt" else [pd.concat(folds)]:
            sites = ", ".join(map(str, rows["site"].unique()))
            click.echo(f"{name}, on {sites}: {json.dumps(scorers.get(name, score_burnt)(rows))}")


if __name__ == "__main__":
    main()
