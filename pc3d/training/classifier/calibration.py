"""Calibrating a classifier, from what its branches predict for held-out trees."""

from itertools import chain, combinations
from typing import Any

import numpy as np
from scipy.optimize import minimize

from pc3d.stages.classification.classifier import HEALTH, SPECIES, BranchOutputs, combine_logits
from pc3d.stages.classification.samples import INTENSITY, SHAPE, Arrays

# How much the choice of a label favours rare classes, from 0 (not at all) to 1 (equal priors).
# A rare species should still be found, but a false alarm about health costs someone a walk.
_FAVOUR = {SPECIES: 0.9, HEALTH: 0.6}
_NOVELTY_PERCENTILE = 99.5  # of the held-out trees, which sets the limit of an input's novelty
_NOVELTY_MARGIN = 1.15  # the factor by which that limit exceeds the percentile
_MIN_TREES = 8  # that must have a set of inputs before weights are fitted for the set
_MAX_WEIGHT = 3  # of one branch
_WEIGHT_PENALTY = 4  # how strongly the weights are held to an even share
# A class that a fold never saw is improbable at any weights, and must not sway the weights.
_MIN_PROBABILITY = 0.002


def calibrate(
    card: dict[str, Any], outputs: BranchOutputs, targets: np.ndarray, rows: np.ndarray
) -> dict[str, Any]:
    """Return the card with a prior, branch weights and novelty limits, fitted to the `rows`."""
    counts = np.bincount(targets[rows], minlength=len(card["classes"])) + 1
    prior, weights, inputs = np.log(counts / counts.sum()).round(4).tolist(), {}, {}
    sizes = range(1, len(card["inputs"]) + 1)
    for names in chain.from_iterable(combinations(card["inputs"], size) for size in sizes):
        complete = rows & ~np.isnan([outputs.novelty[name] for name in names]).any(0)
        if complete.sum() >= _MIN_TREES and (SHAPE in names or INTENSITY not in names):
            branches = [branch for branch in outputs.logits if branch.split()[0] in names]
            logits = {branch: outputs.logits[branch][complete] for branch in branches}
            weights["+".join(names)] = _fit_weights(logits, targets[complete], prior)
    for name, linear in card["inputs"].items():
        # The added value gives a limit even where none of the rows has the input.
        usual = np.nanpercentile(np.append(outputs.novelty[name][rows], 1), _NOVELTY_PERCENTILE)
        inputs[name] = {"most_novel": round(float(usual * _NOVELTY_MARGIN), 3)} | linear
    favour = _FAVOUR[card["kind"]]
    return card | {"weights": weights, "prior": prior, "favour": favour, "inputs": inputs}


def _fit_weights(logits: Arrays, targets: np.ndarray, prior: list[float]) -> dict[str, float]:
    """Return the branch weights that make the true classes most likely."""
    even = np.full(len(logits), 1 / len(logits))

    def loss(weights: np.ndarray) -> float:
        probabilities = combine_logits(logits, dict(zip(logits, weights, strict=True)), prior)
        likelihoods = probabilities[np.arange(len(targets)), targets] + _MIN_PROBABILITY
        return -np.log(likelihoods).sum() + _WEIGHT_PENALTY * ((weights - even) ** 2).sum()

    best = minimize(loss, even, bounds=[(0, _MAX_WEIGHT)] * len(even)).x
    return dict(zip(logits, best.round(4).tolist(), strict=True))
