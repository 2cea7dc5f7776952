"""Running a trained species or health model.

Each input (points, intensity, each picture) has a linear model of its features, and every input
but intensity also has a network. These branches' logits are summed, with other weights for each
set of inputs that a tree may have. So a tree that lacks an input is classified by its other
inputs, and its confidence is still calibrated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuda_ops.kernel import Cpu, Device
from pc3d.io.models import Model
from pc3d.stages.classification import samples
from pc3d.stages.classification.samples import PICTURES, SHAPE, Arrays, Levels, TreeSample

SPECIES, HEALTH = KINDS = "species", "health"
UNKNOWN = "unknown"
MAX_Z_SCORE = 4  # standard deviations at which a feature is clipped for the linear models

_MAX_NOVELTY_Z_SCORE = 12  # standard deviations at which a feature is clipped for the novelty
_BATCH = 32  # trees
_MAX_PIXEL_RATIO = 2.1  # how much coarser than the training pictures the imagery may be
_MIN_SURVEY_TREES = 30  # the intensities of fewer trees say more of their species than the scanner


@dataclass(frozen=True)
class BranchOutputs:
    """What a classifier's branches predict. Values are NaN for a tree that lacks the input."""

    logits: Arrays  # for each branch, (trees, classes)
    novelty: Arrays  # for each input, how unlike the training trees each tree is


class Classifier:
    """A stored species or health model, ready to run."""

    def __init__(self, model: Model) -> None:
        self.name, self.card = model.name, model.card
        self.inputs: dict[str, Any] = self.card["inputs"]
        self.pictures = sum(name in PICTURES for name in self.inputs)  # the number of orthophotos
        self._networks = {file.removesuffix(".onnx"): model.session(file) for file in model.graphs}

    def accepts_pixel_size(self, pixel: float) -> bool:
        """Return whether imagery with pixels of this many metres is fine enough for the model."""
        return not self.card["pixel_m"] or pixel <= _MAX_PIXEL_RATIO * self.card["pixel_m"]

    def levels_for(self, levels: Levels, trees: float) -> Levels:
        """Return the quantiles to rank intensities by, given the `levels` of this many `trees`.

        If the scanner seems to be the one of the training data, the model's own quantiles are
        used, because they also hold for a stand of one species.
        """
        trained = self.card["intensity_levels"]
        if not trained or not levels:
            return None
        lower, median = len(trained) // 4, len(trained) // 2
        upper = median + lower
        spread, trained_spread = levels[upper] - levels[lower], trained[upper] - trained[lower]
        has_same_spread = trained_spread / 2 <= spread <= 2 * trained_spread
        if has_same_spread and trained[lower] <= levels[median] <= trained[upper]:
            return trained
        return levels if trees >= _MIN_SURVEY_TREES else None

    def __call__(
        self, trees: Sequence[TreeSample], levels: Levels, device: Device | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each tree's label and confidence. A tree with none of the inputs gets None."""
        return choose_labels(self.card, self.run_branches(trees, levels, device or Cpu()))

    def run_branches(
        self, trees: Sequence[TreeSample], levels: Levels, device: Device
    ) -> BranchOutputs:
        """Return the logits of each branch, and the novelty of each input."""
        card = self.card
        preprocessor = samples.Preprocessor(levels, card["masked"], card.get("whole_photos", False))
        branches = [f"{name} measures" for name in self.inputs]
        branches += [f"{name} network" for name in self._networks]
        logits = {name: np.full((len(trees), len(card["classes"])), np.nan) for name in branches}
        novelty = {name: np.full(len(trees), np.nan) for name in self.inputs}
        for start in range(0, len(trees), _BATCH):
            batches = preprocessor.prepare(trees[start : start + _BATCH], [*self.inputs])
            for name, batch in batches.items():
                linear, rows = self.inputs[name], start + batch.rows
                z_scores = (batch.features - linear["mean"]) / linear["spread"]
                # The fourth power lets a few strange features outweigh many usual ones.
                clipped = z_scores.clip(-_MAX_NOVELTY_Z_SCORE, _MAX_NOVELTY_Z_SCORE)
                novelty[name][rows] = np.mean(clipped**4, 1) ** (1 / 4)
                clipped = z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE)
                logits[f"{name} measures"][rows] = clipped @ linear["weights"] + linear["bias"]
                if name in self._networks:
                    feed = samples.network_inputs(name, batch.samples, device)
                    logits[f"{name} network"][rows] = self._networks[name].run(None, feed)[0]
        return BranchOutputs(logits, novelty)


def choose_labels(card: dict[str, Any], outputs: BranchOutputs) -> tuple[np.ndarray, np.ndarray]:
    """Return each tree's label and confidence, from the outputs of a model's branches.

    An input that is unlike all training trees is ignored. If the points are, the tree is unknown.
    """
    names = np.array([*card["inputs"]])
    novelty = np.column_stack([outputs.novelty[name] for name in names])
    present = ~np.isnan(novelty)
    usable = novelty <= [linear["most_novel"] for linear in card["inputs"].values()]
    if SHAPE in names:  # the points are always the first input
        usable[present[:, 0] & ~usable[:, 0]] = False
    labels = np.where(present.any(1), UNKNOWN, None)  # type: ignore[call-overload]
    confidence = np.full(len(labels), np.nan)
    for input_set in np.unique(usable[usable.any(1)], axis=0):
        rows = (usable == input_set).all(1)
        if weights := card["weights"].get("+".join(names[input_set])):
            logits = {branch: outputs.logits[branch][rows] for branch in weights}
            probabilities = combine_logits(logits, weights, card["prior"])
            # Taking away a share of the prior gives rare classes extra weight.
            scores = np.log(probabilities + 1e-9) - card["favour"] * np.array(card["prior"])
            chosen = scores.argmax(1)
            labels[rows] = np.array(card["classes"], object)[chosen]
            confidence[rows] = probabilities[np.arange(len(chosen)), chosen]
    return labels, confidence


def combine_logits(logits: Arrays, weights: dict[str, float], prior: list[float]) -> np.ndarray:
    """Return (trees, classes) probabilities from the log prior and the weighted logits."""
    total = sum((weight * logits[branch] for branch, weight in weights.items()), np.array(prior))
    odds = np.exp(total - total.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)
