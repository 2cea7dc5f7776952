"""Cross-validation of a classifier, and of the simpler models that it is compared with."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from cuda_ops.kernel import Cpu
from pc3d import progress
from pc3d.stages.classification.classifier import UNKNOWN, BranchOutputs, Classifier, choose_labels
from pc3d.stages.classification.samples import PICTURES, SHAPE
from pc3d.training.classifier.calibration import calibrate
from pc3d.training.classifier.fitting import Fitter

_CONFIDENCE_BINS = 10  # in which confidence is compared with the share of right labels


def predict_held_out(fitter: Fitter, folds: np.ndarray, checkpoints: Path) -> BranchOutputs:
    """Return the outputs for each tree of branches that were fitted without the tree's fold."""
    outputs, count = BranchOutputs({}, {}), folds.max() + 1
    shape = len(folds), len(fitter.classes)
    for fold in range(count):
        with progress.within(f"Fold {fold + 1} of {count}", fold, count + 1):
            classifier = Classifier(fitter.fit(folds != fold, checkpoints / f"fold{fold}"))
        rows = np.flatnonzero(folds == fold)
        trees = [fitter.trees[row] for row in rows]
        part = classifier.run_branches(trees, fitter.preprocessor.levels, Cpu())
        for branch, logits in part.logits.items():
            outputs.logits.setdefault(branch, np.empty(shape))[rows] = logits
        for name, novelty in part.novelty.items():
            outputs.novelty.setdefault(name, np.empty(len(folds)))[rows] = novelty
    return outputs


def score_held_out(
    fitter: Fitter, card: dict[str, Any], outputs: BranchOutputs, folds: np.ndarray
) -> dict[str, Any]:
    """Return the card's scores: of the model, of its parts, and of a random forest."""
    # Even the weights of the branches are fitted without the fold that they are scored on.
    cards = [calibrate(card, outputs, fitter.targets, folds != fold) for fold in np.unique(folds)]

    def predict(inputs: list[str]) -> tuple[np.ndarray, np.ndarray]:
        hidden = {name: np.full(len(folds), np.nan) for name in fitter.inputs if name not in inputs}
        visible = replace(outputs, novelty=outputs.novelty | hidden)
        labels, confidence = zip(*(choose_labels(card, visible) for card in cards), strict=True)
        return np.choose(folds, labels), np.choose(folds, confidence)

    classes = fitter.classes
    true, (predicted, confidence) = np.array(classes)[fitter.targets], predict(fitter.inputs)
    subsets = {
        "points alone": [name for name in fitter.inputs if name not in PICTURES],
        "points without intensity": [SHAPE],
        "pictures alone": [name for name in fitter.inputs if name in PICTURES],
    }
    baselines = {}
    for title, inputs in subsets.items():
        if inputs and {*inputs} < {*fitter.inputs}:
            baselines[title] = predict(inputs)[0]
    for branch, logits in outputs.logits.items():
        if branch.endswith("network"):
            baselines[f"{branch} alone"] = np.array(classes)[np.nan_to_num(logits).argmax(1)]
    forest = RandomForestClassifier(
        200, class_weight="balanced", min_samples_leaf=2, random_state=0, n_jobs=-1
    )
    features = np.hstack([fitter.features[name][0] for name in fitter.inputs])
    splitter = PredefinedSplit(folds)
    baselines["random forest"] = cross_val_predict(forest, features, true, cv=splitter)
    # A part of the model leaves blank the trees that lack its input, which counts against it. So
    # the parts are also compared on the trees that have every input.
    complete = ~np.isnan([*outputs.novelty.values()]).any(0)
    return {
        "test": _score_in_detail(true, predicted, confidence, classes),
        "compared": {name: _score(true, labels, classes) for name, labels in baselines.items()},
        "compared_on_whole_trees": {
            name: _score(true[complete], labels[complete], classes)
            for name, labels in {"this model": predicted, **baselines}.items()
            if complete.any() and not complete.all()
        },
    }


def _score(true: np.ndarray, predicted: np.ndarray, classes: list[str]) -> dict[str, float]:
    """Return the overall scores of predicted labels, of which `unknown` counts as wrong."""
    predicted = predicted.astype(str)
    with warnings.catch_warnings(action="ignore"):
        scores = {
            "accuracy": metrics.accuracy_score(true, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(true, predicted),
            "kappa": np.nan_to_num(metrics.cohen_kappa_score(true, predicted)),
            "macro_f1": metrics.f1_score(true, predicted, labels=classes, average="macro"),
        }
    return {"trees": len(true)} | {name: round(float(value), 4) for name, value in scores.items()}


def _score_in_detail(
    true: np.ndarray, predicted: np.ndarray, confidence: np.ndarray, classes: list[str]
) -> dict[str, Any]:
    """Return the overall scores, the calibration error, class scores and the confusion matrix."""
    predicted, rated = predicted.astype(str), ~np.isnan(confidence)
    bins = (confidence[rated] * _CONFIDENCE_BINS).astype(int)
    gaps = np.bincount(bins, confidence[rated] - (true == predicted)[rated])
    rows = metrics.precision_recall_fscore_support(true, predicted, labels=classes, zero_division=0)
    by_class = {}
    for label, row in zip(classes, np.transpose(rows).tolist(), strict=True):
        precision, recall, f1, trees = (round(value, 4) for value in row)
        by_class[label] = {"precision": precision, "recall": recall, "f1": f1, "trees": int(trees)}
    # There is a row for each true class, and a column for each class and for `unknown`.
    confusion = metrics.confusion_matrix(true, predicted, labels=[*classes, UNKNOWN])[:-1]
    return _score(true, predicted, classes) | {
        "unknown": int((predicted == UNKNOWN).sum()),
        "calibration_error": round(float(abs(gaps).sum() / max(rated.sum(), 1)), 4),
        "by_class": by_class,
        "confusion": confusion.tolist(),
    }
