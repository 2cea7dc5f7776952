"""Train and test mask and defect models on the reference data (docs/measurements.md).

    python tools/images.py DATA WORK          # all of them: about 50 minutes on one core
    python tools/images.py DATA WORK burnt

Each model is trained with the default options. It is scored by what `map` or `inspect` finds on
sites that it has never seen. The scores that training prints are validation scores of other sites.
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
from pc3d.reporting.training_summary import describe_pixel_training
from pc3d.training.images.masks import CROWN_IOU
from pc3d.training.images.metrics import DefectScore, PixelScore, score_boxes

_FOLDS = 5
_RED_OAK = "QURU"


def split_fold(name: str, table: Path, fold: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows to train on and to test on. Sites go to the folds in order of their names."""
    rows = pd.read_csv(table)
    if "plot" in rows:
        rows = rows[rows["plot"].str.startswith("MLBS")]
        rows = rows.assign(image=rows["plot"] + ".tif")
    for column in {"file", "mask", "image"} & {*rows}:
        rows[column] = [str(table.absolute().parent / file) for file in rows[column]]
    is_test = rows["site"].isin(sorted({*rows["site"]})[fold::_FOLDS])
    if name == "halves":  # of both photos, whose tiles are listed row by row
        is_test = (rows.groupby("site")["file"].rank(pct=True) > 0.5) == fold
    return rows[~is_test], rows[is_test]


def train(name: str, rows: pd.DataFrame, model: Path) -> None:
    """Train a model on the rows of a set, and print its summary."""
    table = f"{model}.csv"
    rows.drop(columns="image", errors="ignore").to_csv(table, index=False)
    if name == "oak":
        card = pc3d.train("mask", [table, *rows["image"].unique()], model, target=_RED_OAK)
    else:
        card = pc3d.train("defects" if name == "wood" else "mask", table, model)
    click.echo("\n".join(describe_pixel_training(card, str(model))))


def predict_mask(image: str, model: Path) -> tuple[np.ndarray, Any]:
    """Return where `map` finds the model's first class, and the transform of that raster."""
    folder = Path(f"{model}_maps", Path(image).stem)
    pc3d.map(image, folder, model=model, overwrite=True)
    with open_raster(folder / "mask.tif", placed=False) as raster:
        return raster.read(1) == 1, raster.transform


def score_larch(rows: pd.DataFrame) -> dict[str, Any]:
    """Score the boxes of the crowns that `map` finds."""
    model, score = rows["model"].iloc[0], Score()
    crowns = pc3d.map([*rows["file"].unique()], f"{model}_maps", model=model, overwrite=True).table
    for file, true in rows.groupby("file"):
        boxes = crowns.loc[crowns["file"] == file, BOX_COLUMNS].to_numpy()
        score += score_boxes(true[BOX_COLUMNS].to_numpy(), boxes, CROWN_IOU)
    return score.as_json()


def score_oak(rows: pd.DataFrame) -> dict[str, Any]:
    """Score the pixels in the labelled boxes. A pixel in two boxes belongs to the smaller box."""
    score = PixelScore()
    for image, crowns in rows.groupby("image"):
        predicted, transform = predict_mask(image, crowns["model"].iloc[0])
        boxes = shapely.box(*crowns[BOX_COLUMNS].to_numpy().T)
        values = np.where(crowns["species"] == _RED_OAK, 2, 1)
        pairs = [(boxes[row], values[row]) for row in np.argsort(-shapely.area(boxes))]
        true = rasterize(pairs, predicted.shape, transform=transform)
        score.add(true[true > 0] == 2, predicted[true > 0])
    return score.as_json()


def score_burnt(rows: pd.DataFrame) -> dict[str, Any]:
    """Score the pixels of the burnt areas that `map` finds."""
    score = PixelScore()
    for image, mask, model in rows[["file", "mask", "model"]].to_numpy():
        score.add(read_mask(Path(mask)) > 0, predict_mask(image, model)[0])
    return score.as_json()


def score_wood(rows: pd.DataFrame) -> dict[str, Any]:
    """Score the detector that `inspect` runs, since the table of `inspect` holds no outlines."""
    score, detector = DefectScore(), Detector(open_model(rows["model"].iloc[0], KIND))
    for image, mask in rows[["file", "mask"]].to_numpy():
        true = read_mask(Path(mask))
        score.add(true, detector(read_photo(Path(image))), true >= 0)
    return score.as_json()


# For each set: its table of labels, how many of its folds are run, and how it is scored.
SETS = {
    "larch": ("health/larch/boxes.csv", 1, score_larch),
    "oak": ("fusion/crowns.csv", _FOLDS, score_oak),
    "burnt": ("masks/burnt/labels.csv", 2, score_burnt),
    "halves": ("masks/burnt/labels.csv", 2, score_burnt),
    "wood": ("masks/wood/labels.csv", 1, score_wood),
}


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("work", type=click.Path(path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice([*SETS]))
def main(data: Path, work: Path, names: tuple[str, ...]) -> None:
    """Train the models that are missing from `work`, and print the scores of each set."""
    work.mkdir(parents=True, exist_ok=True)
    for name in names or SETS:
        table, fold_count, score = SETS[name]
        folds = []
        for fold in range(fold_count):
            train_rows, test_rows = split_fold(name, data / table, fold)
            model = work / f"{name}{fold}"
            if not (model / "card.json").exists():
                train(name, train_rows, model)
            folds.append(test_rows.assign(model=model))
        # The two burnt sites are too different for one figure.
        for rows in folds if name == "burnt" else [pd.concat(folds)]:
            sites = ", ".join(map(str, rows["site"].unique()))
            click.echo(f"{name}, on {sites}: {json.dumps(score(rows))}")


if __name__ == "__main__":
    main()
