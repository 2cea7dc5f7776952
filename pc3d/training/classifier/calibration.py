"""From what a classifier's branches say of trees left out, to its weights, and to its scores."""

import warnings
from itertools import combinations
from typing import Any

import numpy as np
from scipy.optimize import minimize
from sklearn import metrics

from pc3d.stages.classification.classifier import HEALTH, SPECIES, UNKNOWN, combine
from pc3d.stages.classification.samples import INTENSITY, SHAPE, Arrays

# How far the choice of a label favours rare classes: from 0 to 1, for equal odds. A rare species
# should still be found; a false alarm about health costs a walk.
_FAVOUR = {SPECIES: 0.9, HEALTH: 0.6}
_NOVEL = 99.5, 1.15  # a percentile of the novelty of trees left out, and a margin over it
_FEWEST = 8  # trees with a set of inputs


def calibrate(
    card: dict[str, Any], logits: Arrays, novelty: Arrays, targets: np.ndarray, rows: np.ndarray
) -> dict[str, Any]:
    """The card, with weights and limits that are fitted to the trees where `rows`."""
    counts = np.bincount(targets[rows], minlength=len(card["classes"])) + 1
    prior, weights = np.log(counts / counts.sum()).round(4).tolist(), {}
    names = [*card["inputs"]]
    for some in (some for size in range(len(names)) for some in combinations(names, size + 1)):
        branches = [one for one in logits if one.split()[0] in some]
        having = rows & ~np.isnan([novelty[name] for name in some]).any(0)
        if having.sum() >= _FEWEST and (SHAPE in some or INTENSITY not in some):
            said = {one: logits[one][having] for one in branches}
            weights["+".join(some)] = _weigh(said, targets[having], prior)
    limits = {
        name: np.nanpercentile(np.append(one[rows], 1), _NOVEL[0]) * _NOVEL[1]
        for name, one in novelty.items()
    }
    inputs = {
        name: {"most_novel": round(float(limits[name]), 3)} | one
        for name, one in card["inputs"].items()
    }
    return card | {
        "weights": weights,
        "prior": prior,
        "favour": _FAVOUR[card["kind"]],
        "inputs": inputs,
    }


def _weigh(logits: Arrays, targets: np.ndarray, prior: list[float]) -> dict[str, float]:
    """Those that make the true classes likeliest, held a little to an even share."""
    even = np.full(len(logits), 1 / len(logits))

    def loss(weights: np.ndarray) -> float:
        chances = combine(logits, dict(zip(logits, weights, strict=True)), prior)
        # A class that its fold never saw has no chance at any weights, and must not sway them.
        return (
            -np.log(chances[np.arange(len(targets)), targets] + 0.002).sum()
            + 4 * ((weights - even) ** 2).sum()
        )

    found = minimize(loss, even, bounds=[(0, 3)] * len(even)).x
    return dict(zip(logits, found.round(4).tolist(), strict=True))


def score(true: np.ndarray, said: np.ndarray, classes: list[str]) -> dict[str, float]:
    """`unknown` counts as wrong."""
    true, said = true.astype(str), said.astype(str)
    with warnings.catch_warnings(action="ignore"):
        found = {
            "accuracy": metrics.accuracy_score(true, said),
            "balanced_accuracy": metrics.balanced_accuracy_score(true, said),
            "kappa": np.nan_to_num(metrics.cohen_kappa_score(true, said)),
            "macro_f1": metrics.f1_score(true, said, labels=classes, average="macro"),
        }
    return {"trees": len(true)} | {name: round(float(one), 4) for name, one in found.items()}


def score_in_full(
    true: np.ndarray, said: np.ndarray, confidence: np.ndarray, classes: list[str]
) -> dict[str, Any]:
    true, said, known = true.astype(str), said.astype(str), ~np.isnan(confidence)
    each = metrics.precision_recall_fscore_support(true, said, labels=classes, zero_division=0)
    names = "precision", "recall", "f1"
    gaps = np.bincount(
        (confidence[known] * 10).astype(int), confidence[known] - (true == said)[known]
    )
    return score(true, said, classes) | {
        "unknown": int((said == UNKNOWN).sum()),
        # How far confidence is from the share that is right, in ten bands of it.
        "calibration_error": round(float(abs(gaps).sum() / max(known.sum(), 1)), 4),
        "by_class": {
            label: {name: round(one[at].item(), 4) for name, one in zip(names, each, strict=False)}
            | {"trees": int(each[3][at])}
            for at, label in enumerate(classes)
        },
        # A row for each true class; a column for each that was said, and one for `unknown`.
        "confusion": metrics.confusion_matrix(true, said, labels=[*classes, UNKNOWN])[:-1].tolist(),
    }
