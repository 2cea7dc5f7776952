"""Fitting one classifier to some labelled trees: its linear models and its networks."""

import hashlib
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from cuda_ops.kernel import Cpu
from pc3d.io.models import Model, package_model
from pc3d.stages.classification.samples import INTENSITY, SHAPE, TreeSample, Viewer, network_inputs
from pc3d.training import loop
from pc3d.training.classifier.networks import PictureNetwork, PointNetwork, Training
from pc3d.training.export import to_onnx
from pc3d.training.options import ClassifierOptions

_BATCH = 32
_VARIANTS = 3  # samples of each tree for the linear models, where trees are few
_HEIGHT = 4
_PART = 256


@dataclass(frozen=True)
class Fitter:
    kind: str
    specimens: list[TreeSample]
    targets: np.ndarray  # each one's place in `classes`
    classes: list[str]
    inputs: list[str]
    viewer: Viewer
    options: ClassifierOptions

    @cached_property
    def measures(self) -> dict[str, np.ndarray]:
        """For each input, (variants, trees, k), or NaN. The first variant is the plain one."""
        found: dict[str, np.ndarray] = {}
        variants = _VARIANTS if len(self.targets) < 2000 else 1
        for variant in range(variants):
            rng = np.random.default_rng([self.options.seed, variant]) if variant else None
            for start in range(0, len(self.targets), _PART):
                shown = self.viewer.show(self.specimens[start : start + _PART], self.inputs, rng)
                for name, (rows, values, _) in shown.items():
                    shape = variants, len(self.targets), values.shape[1]
                    found.setdefault(name, np.full(shape, np.nan))[variant, start + rows] = values
        return found

    def fit(self, taught: np.ndarray, checkpoint: Path) -> Model:
        """On the trees where `taught`. Every class counts alike. The card is not yet calibrated."""
        linear, graphs = {}, {}
        for name in self.inputs:
            rows = np.flatnonzero(taught & ~np.isnan(self.measures[name][0, :, 0]))
            linear[name] = self._linear(name, self.measures[name][:, rows], self.targets[rows])
            if name != INTENSITY:
                graphs[f"{name}.onnx"] = self._network(
                    name, rows, checkpoint.with_name(f"{checkpoint.name}-{name}")
                )
        card = {
            "classes": self.classes,
            "masked": self.viewer.masked,
            "whole_photos": self.viewer.whole,
            "intensity_levels": self.viewer.levels,
            "weights": {},
            "prior": [],
            "favour": 0,
            "inputs": linear,
        }
        return package_model(self.kind, graphs, card)

    def _linear(self, name: str, measures: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        rows = measures.reshape(-1, measures.shape[2])
        mean, spread = measures[0].mean(0), rows.std(0) + 0.02 * abs(rows).mean(0) + 1e-3
        weights, bias = np.zeros((len(mean), len(self.classes))), np.full(len(self.classes), -8.0)
        seen = np.unique(targets)
        bias[seen] = 0
        if len(seen) > 1:
            model = LogisticRegression(
                C=0.15 / len(measures), class_weight="balanced", max_iter=500
            )
            # The tree's height is one measure among a hundred, and would be held back like any.
            stress = np.r_[_HEIGHT if name == SHAPE else 1, np.ones(len(mean) - 1)]
            with warnings.catch_warnings(action="ignore"):
                model.fit(
                    ((rows - mean) / spread).clip(-4, 4) * stress, np.tile(targets, len(measures))
                )
            own = seen[-len(model.coef_) :]  # of two classes, the first is the zero
            weights[:, own], bias[own] = (model.coef_ * stress).T, model.intercept_
        fitted = {"mean": mean, "spread": spread, "weights": weights, "bias": bias}
        return {name: values.round(5).tolist() for name, values in fitted.items()}

    def _network(self, name: str, rows: np.ndarray, checkpoint: Path) -> bytes:
        torch.manual_seed(self.options.seed)
        classes, whole = len(self.classes), self.viewer.whole
        network = PointNetwork(classes) if name == SHAPE else PictureNetwork(classes, whole)
        counts = np.bincount(self.targets[rows], minlength=len(self.classes))
        chances = np.cumsum(1 / counts[self.targets[rows]])

        def draw(rng: np.random.Generator) -> loop.Sample:
            row = rows[np.searchsorted(chances, rng.random() * chances[-1])]
            given = network_inputs(name, self._varied(name, row, rng), Cpu())
            return {key: one[0] for key, one in given.items()} | {"label": self.targets[row]}

        epochs, fewest, rate = (24, 150, 0.005) if name == SHAPE else (8, 100, 0.001)
        batch = _BATCH // 4 if whole else _BATCH
        steps = self.options.steps or int(np.clip(epochs * len(rows) / batch, fewest, 3000))
        identity = hashlib.sha256(
            self.measures[name][0, rows].tobytes() + self.targets[rows].tobytes()
        )
        schedule, device = (
            loop.Schedule(steps, batch, rate, self.options.seed),
            loop.choose_device(self.options.device),
        )
        loop.fit(Training(network), draw, schedule, checkpoint, identity.hexdigest(), device)
        example = network_inputs(
            name, self._varied(name, rows[0], np.random.default_rng(0)).repeat(2, 0), Cpu()
        )
        return to_onnx(network, {key: torch.tensor(one) for key, one in example.items()}, [0])

    def _varied(self, name: str, row: int, rng: np.random.Generator) -> np.ndarray:
        if name != SHAPE:
            return self.viewer.pictures([self.specimens[row]], name, rng)
        sample = self._samples[row][rng.integers(_VARIANTS)].copy()
        sample[1:] = rng.permutation(sample[1:])
        turn, (cos, sin) = rng.uniform(0, 2 * np.pi), rng.lognormal(0, 0.05, 2)
        cos, sin = cos * np.cos(turn), sin * np.sin(turn)
        sample[:, :2] = (
            sample[:, :2] @ np.array([[cos, sin], [-sin, cos]]) * [rng.choice([-1, 1]), 1]
        )
        sample[:, :3] *= rng.lognormal(0, 0.08)
        return sample[None]

    @cached_property
    def _samples(self) -> dict[int, np.ndarray]:
        rng = np.random.default_rng(self.options.seed)
        return {
            row: self.viewer.points([one] * _VARIANTS, rng)[0]
            for row, one in enumerate(self.specimens)
            if one.has(SHAPE)
        }
