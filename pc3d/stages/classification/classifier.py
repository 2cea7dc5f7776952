"""A trained classifier at work.

Each input (points, intensity, each picture) has a linear model of its measures, and all but
intensity a network too. Their logits are summed, with weights for each set of inputs that a tree
may have. So a tree that lacks one is judged, and its confidence calibrated, on the rest.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cuda_ops.kernel import Cpu, Device
from pc3d.io.models import Model
from pc3d.stages.classification.samples import (
    INTENSITY,
    SHAPE,
    Arrays,
    TreeSample,
    Viewer,
    network_inputs,
)

SPECIES, HEALTH = KINDS = "species", "health"
UNKNOWN = "unknown"

_BATCH = 32
_SURVEY = 30  # trees; the intensities of fewer say more of their species than of their scanner


class Classifier:
    def __init__(self, model: Model) -> None:
        self.name, self.card = model.name, model.card
        self.inputs: dict[str, Any] = self.card["inputs"]
        self._networks = {name.removesuffix(".onnx"): model.session(name) for name in model.graphs}

    @property
    def pictures(self) -> int:
        """How many orthophotos it learned from."""
        return sum(name not in (SHAPE, INTENSITY) for name in self.inputs)

    def knows(self, pixel: float) -> bool:
        """A picture can be made coarser, but not finer."""
        return not self.card["pixel_m"] or pixel <= 2.1 * self.card["pixel_m"]

    def levels_for(self, levels: Sequence[float] | None, trees: float) -> Sequence[float] | None:
        """The quantiles to rank by, given those of the `trees` at hand.

        On the scanner that it learned from they are its own, which hold for a pure stand too.
        """
        own = self.card["intensity_levels"]
        if not own or not levels:
            return None
        middle, quarter = len(own) // 2, len(own) // 4
        width, usual = (one[middle + quarter] - one[quarter] for one in (levels, own))
        if (
            own[quarter] <= levels[middle] <= own[middle + quarter]
            and usual / 2 <= width <= 2 * usual
        ):
            return own
        return levels if trees >= _SURVEY else None

    def __call__(
        self,
        specimens: Sequence[TreeSample],
        levels: Sequence[float] | None,
        device: Device | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each one's label and confidence. A tree with nothing to judge by gets None."""
        return decide(self.card, *self.opinions(specimens, levels, device or Cpu()))

    def opinions(
        self, specimens: Sequence[TreeSample], levels: Sequence[float] | None, device: Device
    ) -> tuple[Arrays, Arrays]:
        """Each branch's logits, and each input's novelty. Both are NaN where a tree lacks it."""
        viewer, shape = (
            Viewer(levels, self.card["masked"], self.card.get("whole_photos", False)),
            (len(specimens), len(self.card["classes"])),
        )
        names = [
            *(f"{name} measures" for name in self.inputs),
            *(f"{name} network" for name in self._networks),
        ]
        logits = {name: np.full(shape, np.nan) for name in names}
        novelty = {name: np.full(len(specimens), np.nan) for name in self.inputs}
        for start in range(0, len(specimens), _BATCH):
            shown = viewer.show(specimens[start : start + _BATCH], [*self.inputs])
            for name, (rows, measures, samples) in shown.items():
                linear = self.inputs[name]
                scores = (measures - linear["mean"]) / linear["spread"]
                novelty[name][start + rows] = np.mean(scores.clip(-12, 12) ** 4, 1) ** 0.25
                logits[f"{name} measures"][start + rows] = (
                    scores.clip(-4, 4) @ linear["weights"] + linear["bias"]
                )
                if name in self._networks:
                    given = network_inputs(name, samples, device)
                    logits[f"{name} network"][start + rows] = self._networks[name].run(None, given)[
                        0
                    ]
        return logits, novelty


def decide(card: dict[str, Any], logits: Arrays, novelty: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """An input that is unlike all in training is set aside; if the points are, so is the tree."""
    names = [*card["inputs"]]
    usable = np.column_stack(
        [novelty[name] <= card["inputs"][name]["most_novel"] for name in names]
    )
    present = ~np.isnan(np.column_stack([novelty[name] for name in names]))
    if SHAPE in names:
        usable[present[:, 0] & ~usable[:, 0]] = False
    labels = np.where(present.any(1), UNKNOWN, None)  # type: ignore[call-overload]
    confidence = np.full(len(labels), np.nan)
    for pattern in np.unique(usable[usable.any(1)], axis=0):
        rows = (usable == pattern).all(1)
        weights = card["weights"].get("+".join(np.array(names)[pattern]))
        if weights:
            chances = combine(
                {name: logits[name][rows] for name in weights}, weights, card["prior"]
            )
            chosen = (np.log(chances + 1e-9) - card["favour"] * np.array(card["prior"])).argmax(1)
            labels[rows] = np.array(card["classes"], object)[chosen]
            confidence[rows] = np.take_along_axis(chances, chosen[:, None], 1)[:, 0]
    return labels, confidence


def combine(logits: Arrays, weights: dict[str, float], prior: Sequence[float]) -> np.ndarray:
    """(m, classes) chances."""
    total = sum((weight * logits[name] for name, weight in weights.items()), np.array(prior))
    odds = np.exp(total - total.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)
