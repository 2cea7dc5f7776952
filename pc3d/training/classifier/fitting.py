"""Fitting the linear models and the networks of a classifier to labelled trees."""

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
from pc3d.stages.classification import samples
from pc3d.stages.classification.classifier import MAX_Z_SCORE
from pc3d.stages.classification.samples import INTENSITY, SHAPE, TreeSample, network_inputs
from pc3d.training import loop
from pc3d.training.classifier.networks import ClassifierLoss, PictureNetwork, PointNetwork
from pc3d.training.export import to_onnx
from pc3d.training.options import ClassifierOptions

_VARIANTS = 3  # differently sampled copies of each tree
_MANY_TREES = 2000  # from this number on, the linear models need no copies
_FEATURE_BATCH = 256  # trees whose features are computed at once
_MIN_SPREAD_SHARE = 0.02  # of a feature's mean size, which is added to its standard deviation
_INVERSE_PENALTY = 0.15  # scikit-learn's C, for one copy of each tree
_HEIGHT_GAIN = 4  # height is one feature among a hundred, and would be penalised like any other
_ABSENT_LOGIT = -8.0  # for a class that the training folds lack
_CROWN_BATCH = 32  # trees in a training step
_PHOTO_BATCH = 8  # whole photos in a training step
_POINT_SCHEDULE = 24, 150, 0.005  # epochs, fewest steps and learning rate
_PICTURE_SCHEDULE = 8, 100, 0.001  # epochs, fewest steps and learning rate
_MAX_STEPS = 3000  # unless --steps asks for more
_STRETCH_SIGMA = 0.05  # of the logarithm of the stretch of a tree's points, in augmentation
_SCALE_SIGMA = 0.08  # of the logarithm of the scale of a tree's points, in augmentation


@dataclass(frozen=True)
class Fitter:
    """Fits classifiers to subsets of one list of trees, whose features it computes once."""

    trees: list[TreeSample]
    targets: np.ndarray  # each tree's index into `classes`
    classes: list[str]
    inputs: list[str]
    preprocessor: samples.Preprocessor
    options: ClassifierOptions

    @cached_property
    def features(self) -> dict[str, np.ndarray]:
        """For each input, (variants, trees, features) or NaN. Variant 0 is not augmented."""
        features: dict[str, np.ndarray] = {}
        variants = _VARIANTS if len(self.trees) < _MANY_TREES else 1
        for variant in range(variants):
            rng = np.random.default_rng([self.options.seed, variant]) if variant else None
            for start in range(0, len(self.trees), _FEATURE_BATCH):
                trees = self.trees[start : start + _FEATURE_BATCH]
                for name, batch in self.preprocessor.prepare(trees, self.inputs, rng).items():
                    shape = variants, len(self.trees), batch.features.shape[1]
                    features.setdefault(name, np.full(shape, np.nan))
                    features[name][variant, start + batch.rows] = batch.features
        return features

    def fit(self, is_train: np.ndarray, checkpoints: Path) -> Model:
        """Fit a model in which all classes count equally. Its card is not yet calibrated."""
        linear_models, graphs = {}, {}
        for name in self.inputs:
            rows = np.flatnonzero(is_train & ~np.isnan(self.features[name][0, :, 0]))
            linear_models[name] = self._fit_linear(name, rows)
            if name != INTENSITY:
                graphs[f"{name}.onnx"] = self._fit_network(name, rows, checkpoints / name)
        card = {
            "classes": self.classes,
            "masked": self.preprocessor.masked,
            "whole_photos": self.preprocessor.whole_photos,
            "intensity_levels": self.preprocessor.levels,
            "inputs": linear_models,
        }
        return package_model(self.options.kind, graphs, card)

    def _fit_linear(self, name: str, rows: np.ndarray) -> dict[str, Any]:
        variants, targets = self.features[name][:, rows], self.targets[rows]
        features, mean = variants.reshape(-1, variants.shape[2]), variants[0].mean(0)
        spread = features.std(0) + _MIN_SPREAD_SHARE * abs(features).mean(0) + 1e-3
        weights = np.zeros((len(mean), len(self.classes)))
        bias, present = np.full(len(self.classes), _ABSENT_LOGIT), np.unique(targets)
        bias[present] = 0
        if len(present) > 1:
            gains = np.r_[_HEIGHT_GAIN if name == SHAPE else 1, np.ones(len(mean) - 1)]
            z_scores = ((features - mean) / spread).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
            inverse_penalty = _INVERSE_PENALTY / len(variants)
            model = LogisticRegression(C=inverse_penalty, class_weight="balanced", max_iter=500)
            with warnings.catch_warnings(action="ignore"):
                model.fit(z_scores * gains, np.tile(targets, len(variants)))
            fitted = present[-len(model.coef_) :]  # of two classes, the first keeps a logit of 0
            weights[:, fitted], bias[fitted] = (model.coef_ * gains).T, model.intercept_
        arrays = {"mean": mean, "spread": spread, "weights": weights, "bias": bias}
        return {key: values.round(5).tolist() for key, values in arrays.items()}

    def _fit_network(self, name: str, rows: np.ndarray, checkpoint: Path) -> bytes:
        options, targets = self.options, self.targets[rows]
        classes, whole_photos = len(self.classes), self.preprocessor.whole_photos
        torch.manual_seed(options.seed)
        network = PointNetwork(classes) if name == SHAPE else PictureNetwork(classes, whole_photos)
        # Every class is drawn equally often.
        cumulative = np.cumsum(1 / np.bincount(targets)[targets])

        def draw(rng: np.random.Generator) -> loop.Sample:
            row = rows[np.searchsorted(cumulative, rng.random() * cumulative[-1])]
            inputs = network_inputs(name, self._augment(name, row, rng)[None], Cpu())
            return {key: values[0] for key, values in inputs.items()} | {"label": self.targets[row]}

        epochs, min_steps, rate = _POINT_SCHEDULE if name == SHAPE else _PICTURE_SCHEDULE
        batch = _PHOTO_BATCH if whole_photos else _CROWN_BATCH
        steps = options.steps or int(np.clip(epochs * len(rows) / batch, min_steps, _MAX_STEPS))
        schedule = loop.Schedule(steps, batch, rate, options.seed)
        identity = hashlib.sha256(self.features[name][0, rows].tobytes() + targets.tobytes())
        device = loop.choose_device(options.device)
        loop.fit(ClassifierLoss(network), draw, schedule, checkpoint, identity.hexdigest(), device)
        sample = self._augment(name, rows[0], np.random.default_rng(0))
        example = network_inputs(name, np.stack([sample, sample]), Cpu())
        return to_onnx(network, {key: torch.tensor(values) for key, values in example.items()}, [0])

    def _augment(self, name: str, row: int, rng: np.random.Generator) -> np.ndarray:
        """Return a randomly changed sample. Points are shuffled, turned, mirrored and scaled."""
        if name != SHAPE:
            return self.preprocessor.sample_picture(self.trees[row], name, rng)
        sample = self._point_samples[row][rng.integers(_VARIANTS)].copy()
        sample[1:] = rng.permutation(sample[1:])  # the top stays first
        angle = rng.uniform(0, 2 * np.pi)
        cos, sin = rng.lognormal(0, _STRETCH_SIGMA, 2) * [np.cos(angle), np.sin(angle)]
        mirror = [rng.choice([-1, 1]), 1]
        sample[:, :2] = sample[:, :2] @ np.array([[cos, sin], [-sin, cos]]) * mirror
        sample[:, :3] *= rng.lognormal(0, _SCALE_SIGMA)
        return sample

    @cached_property
    def _point_samples(self) -> dict[int, np.ndarray]:
        rng = np.random.default_rng(self.options.seed)
        return {
            row: self.preprocessor.sample_points([tree] * _VARIANTS, rng)[0]
            for row, tree in enumerate(self.trees)
            if tree.has(SHAPE)
        }
