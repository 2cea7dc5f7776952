"""Fitting the confidence model to the segments that networks find in plots they have not seen."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from torch import nn

import pc3d
from cuda_ops.kernel import Device
from pc3d.canopy import Canopy
from pc3d.evaluation.matching import MatchOptions, match_trees
from pc3d.evaluation.prediction import prediction_from_result
from pc3d.methods.base import Labels
from pc3d.methods.learned import HeatMapSegmenter, Learned
from pc3d.methods.learned.confidence import ConfidenceModel
from pc3d.methods.learned.decoder import Evidence
from pc3d.methods.learned.evidence import NAMES
from pc3d.options import option
from pc3d.training.plots import Site
from pc3d.training.segmenter.samples import SIMULATED

_ROOFS = 3000  # copies of segments that are made to look like roofs
_ROOF_PLANARITY = 0.4, 1  # the range of the `planar` evidence that those copies get
_GROUPS = 4  # of sites, each of which is left out once to find the scale of the logits
_UNITS = 12  # in the hidden layer
_HIDDEN_DECAY = 0.0015  # the penalty on the squared weights of the hidden layer
_OUTPUT_DECAY_SHARE = 0.3  # of that penalty, for the weights of the output layer
_SIMULATED_WEIGHT = 0.25  # of the loss; only simulation has labelled understory, shrubs and roofs
_EVIDENCE_ROWS: list[np.ndarray] = []  # a job copies its method, so the method cannot hold these


@dataclass(frozen=True)
class JudgedSegments:
    """The evidence for each segment of one plot, and whether the segment matches a real tree."""

    site: str
    evidence: np.ndarray  # (m, len(NAMES))
    is_right: np.ndarray  # (m,)
    is_listed: bool = False  # whether the doubtful segments have been dropped, as a job does


@dataclass(frozen=True)
class _Recorder(Learned):
    """A method that gives each segment its row in `_EVIDENCE_ROWS` as its confidence."""

    keeps_all: bool = option(False, "Drop no seed.")

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        segmenter, calls = self.segmenter, []
        assert isinstance(segmenter, HeatMapSegmenter)

        def record(evidence: Evidence) -> np.ndarray:
            calls.append(evidence)
            if len(calls) == 1:  # the first call chooses the seeds
                return np.maximum(segmenter.confidence(evidence), 1 if self.keeps_all else 0)
            first_row = len(_EVIDENCE_ROWS)
            _EVIDENCE_ROWS.extend(np.column_stack([evidence[name] for name in NAMES]))
            return np.arange(first_row, len(_EVIDENCE_ROWS), dtype=float)

        return segmenter(canopy, device, self.bandwidth, segmenter.min_confidence, record)


def judge_segments(name: str, site: Site, model: Path) -> list[JudgedSegments]:
    """Return the evidence for a site's segments, before and after the doubtful ones are dropped."""
    judged = []
    min_height = 0.5 if name == SIMULATED and site.reference.kind == "stems" else 2
    for keeps_all in True, False:
        _EVIDENCE_ROWS.clear()
        method = _Recorder(model, keeps_all=keeps_all)
        result = pc3d.segment(site.cloud, method=method, min_height=min_height, workers=1)
        prediction = prediction_from_result(result, site.cloud)
        matching = match_trees(prediction, site.reference, MatchOptions())
        counted = np.flatnonzero(matching.counted | (name == SIMULATED))
        rows = result.trees["confidence"].to_numpy()[counted].round().astype(int)
        evidence = np.reshape(_EVIDENCE_ROWS, (-1, len(NAMES)))[rows]
        is_right = np.isin(counted, matching.partner)
        judged.append(JudgedSegments(name, evidence, is_right, is_listed=not keeps_all))
    return judged


def by_heat_alone() -> ConfidenceModel:
    """Return a model to start from, which passes peaks with a heat over about 0.08."""
    hidden = np.zeros((len(NAMES) + 1, 1))
    hidden[NAMES.index("heat")], hidden[-1] = 0.3, 0.45
    return ConfidenceModel(hidden, np.array([5.0, 0]))


def _as_roofs(judged: list[JudgedSegments]) -> JudgedSegments:
    """Return planar copies of segments, marked as wrong, because real plots have no roofs."""
    rng, evidence = np.random.default_rng(0), np.concatenate([plot.evidence for plot in judged])
    copies = rng.choice(evidence, _ROOFS)
    copies[:, NAMES.index("planar")] = rng.uniform(*_ROOF_PLANARITY, _ROOFS)
    return JudgedSegments(SIMULATED, copies, np.zeros(_ROOFS, bool))


def fit_confidence(judged: list[JudgedSegments]) -> ConfidenceModel:
    """Fit to all segments, then scale the logits to the trees that a job would list.

    A fit is too sure of the sites that it has seen, so the scale comes from sites left out.
    """
    sites = sorted({plot.site for plot in judged} - {SIMULATED})
    logits: list[float] = []
    is_right: list[bool] = []
    for group in range(_GROUPS):
        left_out = sites[group::_GROUPS]
        model = _fit_network([plot for plot in judged if plot.site not in left_out])
        for plot in judged:
            if plot.is_listed and plot.site in left_out:
                logits.extend(logit(model(dict(zip(NAMES, plot.evidence.T, strict=True)))))
                is_right.extend(plot.is_right)
    scaling, model = LogisticRegression().fit(np.c_[logits], is_right), _fit_network(judged)
    output = model.output * scaling.coef_.item()
    output[-1] += scaling.intercept_.item()
    return ConfidenceModel(model.hidden, output)


def _fit_network(judged: list[JudgedSegments]) -> ConfidenceModel:
    """Fit by maximum likelihood. A real site counts by the root of its number of segments."""
    judged = [*judged, _as_roofs(judged)]
    evidence = np.concatenate([plot.evidence for plot in judged])
    sites = np.repeat([plot.site for plot in judged], [len(plot.is_right) for plot in judged])
    _, site_of, sizes = np.unique(sites, return_inverse=True, return_counts=True)
    weights, simulated = sizes[site_of] ** -0.5, sites == SIMULATED
    weights[simulated] *= _SIMULATED_WEIGHT / weights[simulated].sum()
    weights[~simulated] *= (1 - _SIMULATED_WEIGHT) / weights[~simulated].sum()
    mean, spread = evidence.mean(0), evidence.std(0) + 1e-3
    inputs = torch.tensor((evidence - mean) / spread)
    targets = torch.tensor(np.concatenate([plot.is_right for plot in judged])).double()

    torch.manual_seed(0)
    hidden, output = nn.Linear(len(NAMES), _UNITS).double(), nn.Linear(_UNITS, 1).double()
    parameters = [*hidden.parameters(), *output.parameters()]
    # Simulated segments are right more often than real ones, and this offset absorbs the gap.
    offset = torch.zeros(1, dtype=torch.double, requires_grad=True)
    optimiser = torch.optim.LBFGS([*parameters, offset], max_iter=80, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        logits = output(hidden(inputs).tanh())[:, 0] + offset * torch.tensor(simulated)
        value = nn.functional.binary_cross_entropy_with_logits(
            logits, targets, torch.tensor(weights), reduction="sum"
        )
        penalty = hidden.weight.square().sum() + _OUTPUT_DECAY_SHARE * output.weight.square().sum()
        value = value + _HIDDEN_DECAY * penalty
        value.backward()
        return value

    optimiser.step(loss)
    matrix, bias, last, last_bias = (parameter.detach().numpy() for parameter in parameters)
    matrix = matrix.T / spread[:, None]
    return ConfidenceModel(np.vstack([matrix, bias - mean @ matrix]), np.append(last, last_bias))
