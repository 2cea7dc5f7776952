"""Train and test mask and defect models on the reference data (docs/measurements.md).

    python -m tools.images DATA WORK          # all of them: about an hour on one core
    python -m tools.images DATA WORK burnt

Each model is trained with the default options. It is scored by what `map` or `inspect` finds on
sites that it has never seen. The scores that training prints are validation scores of other sites.
"""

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
from tools.bark import bark, write_labelled
from tools.benchmark import EXISTING_PATH

_FOLDS = 5
_RED_OAK = "QURU"
_FOV = 50  # degrees, of the camera that is supposed to have taken the synthetic photos of bark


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


def train(kind: str, data: Any, model: Path, **options: Any) -> None:
    """Train a model and print its summary, unless an earlier run has made the model."""
    if not (model / "card.json").exists():
        card = pc3d.train(kind, data, model, **options)
        print(*describe_pixel_training(card, str(model)), sep="\n")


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


def measure_set(name: str, data: Path, work: Path) -> None:
    """Train a model for each fold of a data set, and print the scores on the folds left out."""
    labels, fold_count, score = SETS[name]
    folds = []
    for fold in range(fold_count):
        train_rows, test_rows = split_fold(name, data / labels, fold)
        model, table = work / f"{name}{fold}", work / f"{name}{fold}.csv"
        train_rows.drop(columns="image", errors="ignore").to_csv(table, index=False)
        if name == "oak":
            train("mask", [table, *train_rows["image"].unique()], model, target=_RED_OAK)
        else:
            train("defects" if name == "wood" else "mask", table, model)
        folds.append(test_rows.assign(model=model))
    # The two burnt sites are too different for one figure.
    for rows in folds if name == "burnt" else [pd.concat(folds)]:
        print(f"{name}, on {', '.join(map(str, rows['site'].unique()))}: {score(rows)}")


def measure_bark(work: Path) -> None:
    """Train a model on synthetic bark, and print the errors of the sizes on new photos."""
    model, table = work / "bark", write_labelled(work / "bark_train", [*map(bark, range(40))])
    train("defects", table, model, classes="hole,crack")
    scenes, errors, false_count = [*map(bark, range(1000, 1040))], [], 0
    folder = write_labelled(work / "bark_test", scenes).parent
    for number, scene in enumerate(scenes):
        photo, distance = folder / f"{number}.jpg", 0.5 + number / 40
        pixel_mm = 2000 * distance * np.tan(np.radians(_FOV / 2)) / scene.rgb.shape[1]
        defects = pc3d.inspect(photo, model=model, distance=distance, fov=_FOV).defects
        boxes = shapely.box(*defects[BOX_COLUMNS].to_numpy().T)
        false_count += shapely.disjoint(boxes, shapely.union_all(scene.holes + scene.cracks)).sum()
        truths = [("hole", "area_mm2", hole, hole.area * pixel_mm**2) for hole in scene.holes]
        truths += [("crack", "length_mm", line, line.length * pixel_mm) for line in scene.cracks]
        for label, column, shape, size in truths:
            rows = defects[shapely.intersects(boxes, shape) & (defects["label"] == label)]
            errors.append((f"{label} {column}", abs(rows[column].max() / size - 1)))
    for name, error in pd.DataFrame(errors).groupby(0)[1]:
        print(f"{name}: {error.count()} of {len(error)} found")
        print(f"  error: median {error.median():.1%}, worst {error.max():.1%}")
    print(f"{false_count} false")


@click.command(help=__doc__)
@click.argument("data", type=EXISTING_PATH)
@click.argument("work", type=Path)
@click.argument("names", nargs=-1, type=click.Choice([*SETS, "bark"]))
def main(data: Path, work: Path, names: tuple[str, ...]) -> None:
    """Train the models that are missing from `work`, and print the scores of each set."""
    work.mkdir(parents=True, exist_ok=True)
    for name in names or [*SETS, "bark"]:
        if name == "bark":
            measure_bark(work)
        else:
            measure_set(name, data, work)


if __name__ == "__main__":
    main()
