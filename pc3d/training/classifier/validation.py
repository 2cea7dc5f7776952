"""Cross-validation of a classifier, and of the simpler models that it is compared with."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from cuda_ops.kernel import Cpu
from pc3d import progress
from pc3d.stages.classification.classifier import BranchOutputs, Classifier, choose_labels
from pc3d.stages.classification.samples import PICTURES, SHAPE
from pc3d.training.classifier.calibration import calibrate, score_in_detail, score_labels
from pc3d.training.classifier.fitting import Fitter


def predict_held_out(fitter: Fitter, folds: np.ndarray, checkpoints: Path) -> BranchOutputs:
    """Return the outputs for each tree of branches that were fitted without the tree's fold."""
    outputs, count = BranchOutputs({}, {}), folds.max() + 1
    for fold in range(count):
        with progress.within(f"Fold {fold + 1} of {count}", fold, count + 1):
            classifier = Classifier(fitter.fit(folds != fold, checkpoints / f"fold{fold}"))
        rows = np.flatnonzero(folds == fold)
        trees = [fitter.trees[row] for row in rows]
        part = classifier.run_branches(trees, fitter.preprocessor.levels, Cpu())
        for branch, logits in part.logits.items():
            outputs.logits.setdefault(branch, np.empty((len(folds), logits.shape[1])))[rows] = (
                logits
            )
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
    baselines["random forest"] = cross_val_predict(
        forest, features, true, cv=PredefinedSplit(folds)
    )
    # A part of the model leaves blank the trees that lack its input, which counts against it. So
    # the parts are also compared on the trees that have every input.
    complete = ~np.isnan([*outputs.novelty.values()]).any(0)
    return {
        "test": score_in_detail(true, predicted, confidence, classes),
        "compared": {
            name: score_labels(true, labels, classes) for name, labels in baselines.items()
        },
        "compared_on_whole_trees": {
            name: score_labels(true[complete], labels[complete], classes)
            for name, labels in {"this model": predicted, **baselines}.items()
            if complete.any() and not complete.all()
        },
    }
