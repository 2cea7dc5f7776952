"""`train species` and `train health`: from labelled trees to a cross-validated model."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.io.inputs import source_name
from pc3d.io.layers import LAYER_SUFFIXES, TABLE_SUFFIXES
from pc3d.io.models import Model
from pc3d.stages.classification.classifier import SPECIES
from pc3d.stages.classification.samples import INTENSITY, PICTURES, Preprocessor, pooled_levels
from pc3d.training.classifier import dataset
from pc3d.training.classifier.field_labels import read_field_table
from pc3d.training.encoders import CREDIT
from pc3d.training.options import ClassifierOptions
from pc3d.training.splits import BY_BLOCK, BY_SITE, split_into_folds


def train_classifier(data: list[Path], options: ClassifierOptions, checkpoints: Path) -> Model:
    """Train a model on all labelled trees, and score its recipe by cross-validation."""
    examples, inputs = dataset.choose_inputs(source_name(data), _read(data, options), options)
    # These modules import torch, which is slow, so they wait until the data is known to be sound.
    from pc3d.training.classifier import calibration, fitting, validation

    trees = [tree.sample for tree in examples.trees]
    labels, sites, places, sources = map(examples.column, ("label", "site", "place", "source"))
    classes, targets = np.unique(labels, return_inverse=True)
    pictures = [rgba for tree in trees for rgba in tree.pictures if rgba is not None]
    masked = options.kind == SPECIES and any(rgba[..., 3].min() < 255 for rgba in pictures)
    levels = pooled_levels(trees) if INTENSITY in inputs else None
    preprocessor = Preprocessor(levels, masked, examples.whole_photos)
    fitter = fitting.Fitter(trees, targets, classes.tolist(), inputs, preprocessor, options)

    how, folds = split_into_folds(labels, sites, places, sources, options.seed)
    fold_count, every_tree = folds.max() + 1, np.ones(len(trees), bool)
    held_out = validation.predict_held_out(fitter, folds, checkpoints)
    with progress.within("The final model", fold_count, fold_count + 1):
        model = fitter.fit(every_tree, checkpoints / "all")

    has_pictures = inputs[-1] in PICTURES
    fold_sites = [sorted({*sites[folds == fold].tolist()} - {""}) for fold in range(fold_count)]
    details = {
        "credits": [CREDIT] if has_pictures else [],
        "pixel_m": examples.pixel_m if has_pictures else None,
        "training": {"trees": len(trees), "steps": options.steps, "seed": options.seed},
        "split": {"how": how, "folds": fold_sites},
        **validation.score_held_out(fitter, model.card, held_out, folds),
        "notes": examples.notes + _notes_on_split(labels, how, folds),
    }
    card = calibration.calibrate(model.card, held_out, targets, every_tree)
    # The long lists of numbers go last, so that a reader of the card sees the scores first.
    numbers = {key: card.pop(key) for key in ("intensity_levels", "weights", "prior", "inputs")}
    return replace(model, card=card | details | numbers)


def _read(data: list[Path], options: ClassifierOptions) -> dataset.TreeDataset:
    """Read tables that list single trees, or else clouds with one field table."""
    for path in data:
        if not path.exists():
            raise Pc3dError(f"{path}: no such file or directory")
        if path.suffix.lower() in (".tif", ".tiff"):
            raise Pc3dError(f"{path}: give an orthophoto with --ortho, and not as part of DATA")
    tables = [path for path in data if path.suffix.lower() in (*TABLE_SUFFIXES, *LAYER_SUFFIXES)]
    clouds = [path for path in data if path not in tables]
    if not tables:
        tables = [table for folder in data for table in sorted(folder.glob("*.csv"))]
        tables = [table for table in tables if table.name == "labels.csv"] or tables
        if all(dataset.lists_files(table, options.named_columns) for table in tables):
            clouds = []
    if not tables or (clouds and len(tables) > 1):
        raise Pc3dError(
            f"{source_name(data)}: give a labels.csv of single trees (file, label, site), or give "
            "clouds and one table of field stems or crowns"
        )
    if clouds:
        return read_field_table(tables[0], clouds, options)
    if not dataset.lists_files(tables[0], options.named_columns):
        raise Pc3dError(
            f"{tables[0]}: the table has no `file` column. If it is a table of field stems or "
            "crowns, also give the clouds that it belongs to. Otherwise give --columns file=HEADING"
        )
    return dataset.read_file_tables(tables, options)


def _notes_on_split(labels: np.ndarray, how: str, folds: np.ndarray) -> list[str]:
    notes = []
    if how not in (BY_SITE, BY_BLOCK):
        notes.append(
            "The trees have no sites or places to split by. Neighbours may be on both sides of "
            "the test, so the scores may be too high. To avoid this, add a `site` column."
        )
    if confined := [label for label in np.unique(labels) if len({*folds[labels == label]}) < 2]:
        notes.append(
            "Some classes occur in only one fold. The model learned them, but the test counts "
            f"their trees as missed: {dataset.join_names(confined)}."
        )
    return notes
