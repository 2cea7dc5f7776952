"""`train species` and `train health`: from labelled trees to a model, tested fold by fold."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cuda_ops.kernel import Cpu
from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.io.inputs import source_name
from pc3d.io.layers import LAYER_SUFFIXES, TABLE_SUFFIXES
from pc3d.io.models import Model
from pc3d.jobs.options import MAX_ORTHOS
from pc3d.stages.classification.classifier import HEALTH, SPECIES, Classifier, decide
from pc3d.stages.classification.samples import INTENSITY, SHAPE, Arrays, Viewer, pooled_levels
from pc3d.training.classifier.dataset import (
    Examples,
    from_tables,
    learnable,
    listed,
    lists_files,
)
from pc3d.training.classifier.field_labels import from_field
from pc3d.training.encoders import CREDIT
from pc3d.training.options import ClassifierOptions, SpeciesOptions
from pc3d.training.splits import split_into_folds

if TYPE_CHECKING:
    from pc3d.training.classifier.fitting import Fitter

_PICTURES = [f"picture{slot + 1}" for slot in range(MAX_ORTHOS)]
_COMMON = 0.3  # the share of trees that must have an input for it to be learned


def train_classifier(data: list[Path], options: ClassifierOptions, work: Path) -> Model:
    kind = SPECIES if isinstance(options, SpeciesOptions) else HEALTH
    possible = [SHAPE, INTENSITY] * (kind == SPECIES) + _PICTURES
    examples = learnable(
        kind, source_name(data), _read(kind, data, options), possible, options.min_count
    )
    shares = {
        name: sum(one.has(name) for one in examples.specimens) / len(examples) for name in possible
    }
    inputs = [name for name, share in shares.items() if share >= min(_COMMON, max(shares.values()))]
    examples = learnable(kind, source_name(data), examples, inputs, options.min_count)
    from pc3d.training.classifier.calibration import calibrate, score, score_in_full
    from pc3d.training.classifier.fitting import Fitter

    classes, targets = np.unique(examples.labels.astype(str), return_inverse=True)
    pictures = (
        picture for one in examples.specimens for picture in one.pictures if picture is not None
    )
    masked = kind == SPECIES and any(picture[..., 3].min() < 255 for picture in pictures)
    levels = pooled_levels(examples.specimens) if INTENSITY in inputs else None
    viewer = Viewer(levels, masked, examples.whole)
    fitter = Fitter(kind, examples.specimens, targets, classes.tolist(), inputs, viewer, options)
    how, folds = split_into_folds(
        examples.labels, examples.sites, examples.places, examples.sources, options.seed
    )
    logits, novelty = _left_out(fitter, folds, work)
    with progress.within("The model itself", folds.max() + 1, folds.max() + 2):
        model = fitter.fit(everything := np.ones(len(folds), bool), work / "all")

    # Even the weights of the branches are fitted without the fold that they are scored on.
    cards = [
        calibrate(model.card, logits, novelty, targets, folds != one)
        for one in range(folds.max() + 1)
    ]
    said, confidence = _decided(cards, folds, logits, novelty, inputs)
    rivals = _rivals(fitter, examples, cards, folds, logits, novelty)
    whole = ~np.isnan([*novelty.values()]).any(0)
    about = {
        "credits": [CREDIT] * (inputs[-1] in _PICTURES),
        "pixel_m": examples.pixel if inputs[-1] in _PICTURES else None,
        "training": {"trees": len(folds), "steps": options.steps, "seed": options.seed},
        "split": {
            "how": how,
            "folds": [sorted({*examples.sites[folds == one]} - {""}) for one in range(len(cards))],
        },
        "test": score_in_full(examples.labels, said, confidence, fitter.classes),
        "compared": {
            name: score(examples.labels, one, fitter.classes) for name, one in rivals.items()
        },
        # A part leaves blank the trees that lack its input, which counts against it above.
        "compared_on_whole_trees": {
            name: score(examples.labels[whole], one[whole], fitter.classes)
            for name, one in {"this model": said, **rivals}.items()
            if whole.any() and not whole.all()
        },
        "notes": examples.notes + _notes(examples, how, folds),
    }
    card = calibrate(model.card, logits, novelty, targets, everything)
    fitted = {name: card.pop(name) for name in ("intensity_levels", "weights", "prior", "inputs")}
    return Model(model.name, card | about | fitted, model.graphs)


def _read(kind: str, data: list[Path], options: ClassifierOptions) -> Examples:
    for path in data:
        if not path.exists():
            raise Pc3dError(f"{path}: no such file or directory")
        if path.suffix.lower() in (".tif", ".tiff"):
            raise Pc3dError(f"{path}: give an orthophoto with --ortho")
    tables = [one for one in data if one.suffix.lower() in (*TABLE_SUFFIXES, *LAYER_SUFFIXES)]
    others = [one for one in data if one not in tables]
    if not tables:
        tables = [
            one for folder in others if folder.is_dir() for one in sorted(folder.glob("*.csv"))
        ]
        tables = [one for one in tables if one.name == "labels.csv"] or tables
        of_files = all(lists_files(one) for one in tables)
        others = [] if of_files else others
    if not tables or (others and len(tables) > 1):
        raise Pc3dError(
            f"{source_name(data)}: give a labels.csv of single trees (file, label, site), or clouds "
            "and one table of field stems or crowns"
        )
    if not others and not lists_files(tables[0]):
        raise Pc3dError(
            f"{tables[0]}: it has no `file` column; if it is a field table, give its clouds too"
        )
    return (
        from_field(kind, tables[0], others, options)
        if others
        else from_tables(kind, tables, options)
    )


def _left_out(fitter: "Fitter", folds: np.ndarray, work: Path) -> tuple[Arrays, Arrays]:
    """What the branches say of each tree when they have not seen its fold."""
    found: tuple[Arrays, Arrays] = {}, {}
    for fold in range(count := folds.max() + 1):
        with progress.within(f"Fold {fold + 1} of {count}", fold, count + 1):
            classifier = Classifier(fitter.fit(folds != fold, work / f"fold{fold}"))
        rows = np.flatnonzero(folds == fold)
        opinions = classifier.opinions(
            [fitter.specimens[at] for at in rows], fitter.viewer.levels, Cpu()
        )
        for whole, part in zip(found, opinions, strict=True):
            for name, values in part.items():
                whole.setdefault(name, np.empty((len(folds), *values.shape[1:])))[rows] = values
    return found


def _decided(
    cards: list[dict[str, Any]],
    folds: np.ndarray,
    logits: Arrays,
    novelty: Arrays,
    shown: list[str],
) -> tuple[np.ndarray, np.ndarray]:
    hidden = {name: one if name in shown else one * np.nan for name, one in novelty.items()}
    labels, confidence = zip(*(decide(card, logits, hidden) for card in cards), strict=True)
    return np.choose(folds, labels), np.choose(folds, confidence)


def _rivals(
    fitter: "Fitter",
    examples: Examples,
    cards: list[dict[str, Any]],
    folds: np.ndarray,
    logits: Arrays,
    novelty: Arrays,
) -> dict[str, np.ndarray]:
    """What parts of the model, and a random forest on its measures, say on the same folds."""
    from sklearn.ensemble import RandomForestClassifier

    inputs, said = fitter.inputs, {}
    parts = {
        "points alone": [one for one in inputs if one not in _PICTURES],
        "points without intensity": [SHAPE],
        "pictures alone": [one for one in inputs if one in _PICTURES],
    }
    for name, shown in parts.items():
        if shown and {*shown} < {*inputs}:
            said[name] = _decided(cards, folds, logits, novelty, shown)[0]
    for name in (one for one in logits if one.endswith("network")):
        said[f"{name} alone"] = np.array(fitter.classes)[np.nan_to_num(logits[name]).argmax(1)]
    measures, forest = (
        np.hstack([fitter.measures[name][0] for name in inputs]),
        examples.labels.copy(),
    )
    for fold in range(len(cards)):
        model = RandomForestClassifier(
            200, class_weight="balanced", min_samples_leaf=2, random_state=0, n_jobs=-1
        )
        model.fit(measures[folds != fold], examples.labels[folds != fold].astype(str))
        forest[folds == fold] = model.predict(measures[folds == fold])
    return said | {"random forest": forest}


def _notes(examples: Examples, how: str, folds: np.ndarray) -> list[str]:
    notes = []
    if how in ("by file", "by tree"):
        notes.append(
            "With no sites or places to split by, neighbours may be on both sides of the test, "
            "and the scores too high; add a `site` column."
        )
    if alone := [
        one for one in sorted({*examples.labels}) if len({*folds[examples.labels == one]}) < 2
    ]:
        notes.append(f"Found in one fold only, so learned but scored as missed: {listed(alone)}.")
    return notes
