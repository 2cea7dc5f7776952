"""Describes each kind of stand, as the ranges from which its parameters are drawn.

The parameters are drawn in the order in which they are written. A change of that order changes
the forest that a seed gives.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

CONIFER, BROADLEAF, SNAG, SHRUB = range(4)  # the forms of plants
FORMS = "conifer", "broadleaf", "snag", "shrub"


@dataclass(frozen=True)
class Stand:
    """The parameters of one stand, from which its plants are drawn."""

    top_height: float  # metres
    conifer_share: float
    cover: float  # the crown area of the trees that try for a place, over the ground's area
    unevenness: float  # the shortest canopy trees lack this share of the top height
    spacing: float  # stems keep this share of their summed crown radii apart
    conifer_width: float  # crown radius, as a multiple of the usual radius for the height
    broadleaf_width: float
    crown_ratio: float  # crown length over height
    clumping: float = 0.0  # 0 for an even spread, 1 for groups and gaps
    understory: float = 0.0  # the cover of small trees
    shrubs: float = 0.0  # the cover of shrubs
    snag_share: float = 0.0
    rows: bool = False  # the trees were planted in rows
    leaf_off: bool = False  # the broadleaves are bare
    fills_gaps: bool = False  # broadleaves spread until their crowns meet


def _draw_natural(rng: np.random.Generator, conifer_share: float) -> Stand:
    """Draw a natural stand. The denser the stand is, the shorter its crowns are."""
    cover = rng.uniform(0.3, 1.7)
    return Stand(
        top_height=rng.uniform(12, 45 if conifer_share > 0.5 else 36),
        conifer_share=conifer_share,
        cover=cover,
        unevenness=rng.uniform(0.2, 0.9),
        spacing=rng.uniform(0.45, 0.8),
        conifer_width=np.exp(rng.uniform(np.log(0.5), np.log(1.6))),
        broadleaf_width=rng.uniform(0.7, 1.7),
        crown_ratio=rng.uniform(0.55, 0.9) - 0.12 * cover,
        clumping=rng.uniform(0, 1),
        understory=rng.choice([0, 0.05, 0.15]),
        shrubs=rng.choice([0, 0.05, 0.25]),
        snag_share=rng.choice([0, 0.02, 0.08]),
        leaf_off=rng.random() < 0.15,
    )


def _draw_giants(rng: np.random.Generator) -> Stand:
    """Draw old growth: very tall or very wide trees, over a lower storey."""
    is_conifer = rng.random() < 0.35
    return Stand(
        top_height=rng.uniform(55, 95) if is_conifer else rng.uniform(25, 70),
        conifer_share=float(is_conifer),
        cover=rng.uniform(0.4, 1.6),
        unevenness=rng.uniform(0.15, 0.6),
        spacing=rng.uniform(0.7, 1.1),
        conifer_width=rng.uniform(0.7, 1.3),
        broadleaf_width=rng.uniform(1.3, 2.8),
        crown_ratio=rng.uniform(0.3, 0.6),
        understory=rng.choice([0, 0.1, 0.4]),
        fills_gaps=rng.random() < 0.6,
    )


STANDS: dict[str, Callable[[np.random.Generator], Stand]] = {
    "mixed": lambda rng: _draw_natural(rng, conifer_share=rng.uniform(0.25, 0.75)),
    "conifer": lambda rng: _draw_natural(rng, conifer_share=1),
    # Closed, with a few gaps. The ranges follow NEON's plots in the eastern United States.
    "broadleaf": lambda rng: Stand(
        top_height=rng.uniform(10, 38),
        conifer_share=rng.choice([0, 0, 0, 0.1, 0.4]),
        cover=rng.uniform(1, 3.5),
        unevenness=rng.uniform(0.15, 0.7),
        spacing=rng.uniform(0.55, 0.85),
        conifer_width=rng.uniform(0.8, 1.4),
        broadleaf_width=rng.uniform(0.5, 1.2),
        crown_ratio=rng.uniform(0.4, 0.7),
        clumping=rng.uniform(0, 1) ** 2,
        understory=rng.uniform(0.05, 0.6),
        shrubs=rng.choice([0, 0.1, 0.4]),
        snag_share=rng.choice([0, 0.02]),
        leaf_off=rng.random() < 0.12,
        fills_gaps=True,
    ),
    # Uneven-aged: shade-bearing trees crowd between and under the tall trees.
    "layered": lambda rng: Stand(
        top_height=rng.uniform(20, 55),
        conifer_share=rng.choice([0.2, 0.5, 0.8, 1, 1]),
        cover=rng.uniform(0.6, 2.2),
        unevenness=rng.uniform(0.65, 0.92),
        spacing=rng.uniform(0.35, 0.65),
        conifer_width=rng.uniform(0.65, 1.4),
        broadleaf_width=rng.uniform(0.8, 1.5),
        crown_ratio=rng.uniform(0.5, 0.8),
        clumping=rng.uniform(0.2, 1),
        understory=rng.uniform(0.05, 0.5),
        shrubs=rng.choice([0, 0.1, 0.3]),
        snag_share=rng.choice([0, 0.03, 0.1]),
        leaf_off=rng.random() < 0.25,
    ),
    "closed": lambda rng: Stand(
        top_height=rng.uniform(12, 34),
        conifer_share=rng.choice([0, 0.5, 1, 1]),
        cover=rng.uniform(2, 4),
        unevenness=rng.uniform(0.08, 0.35),
        spacing=rng.uniform(0.5, 0.75),
        conifer_width=np.exp(rng.uniform(np.log(0.5), np.log(1.5))),
        broadleaf_width=rng.uniform(0.6, 1.7),
        crown_ratio=rng.uniform(0.3, 0.55),
        understory=rng.choice([0, 0, 0.1]),
        shrubs=rng.choice([0, 0.2]),
        snag_share=rng.choice([0, 0.03]),
    ),
    "open": lambda rng: Stand(
        top_height=rng.uniform(7, 24),
        conifer_share=rng.choice([0, 0, 0.3]),
        cover=rng.uniform(0.15, 0.6),
        unevenness=rng.uniform(0.3, 0.7),
        spacing=rng.uniform(0.6, 0.95),
        conifer_width=rng.uniform(1.3, 2.2),
        broadleaf_width=rng.uniform(1.7, 3.2),
        crown_ratio=rng.uniform(0.65, 0.85),
        clumping=rng.uniform(0, 0.7),
        shrubs=rng.choice([0, 0.03, 0.15]),
    ),
    "plantation": lambda rng: Stand(
        top_height=rng.uniform(6, 30),
        conifer_share=rng.choice([1, 1, 0]),
        cover=rng.uniform(0.5, 1.4),
        unevenness=rng.uniform(0.08, 0.3),
        spacing=0.3,
        conifer_width=rng.uniform(0.8, 1.4),
        broadleaf_width=rng.uniform(0.7, 1.2),
        crown_ratio=rng.uniform(0.35, 0.75),
        rows=True,
    ),
    "orchard": lambda rng: Stand(
        top_height=rng.uniform(3.5, 9),
        conifer_share=0,
        cover=rng.uniform(0.25, 0.85),
        unevenness=rng.uniform(0.1, 0.3),
        spacing=0.3,
        conifer_width=1,
        broadleaf_width=rng.uniform(1.1, 2.1),
        crown_ratio=rng.uniform(0.65, 0.85),
        rows=True,
    ),
    "giants": _draw_giants,
    "seedlings": lambda rng: Stand(
        top_height=rng.uniform(1.2, 4),
        conifer_share=rng.choice([1, 1, 0.5]),
        cover=rng.uniform(0.05, 0.6),
        unevenness=rng.uniform(0.2, 0.6),
        spacing=rng.uniform(0.9, 1.3),
        conifer_width=rng.uniform(0.55, 1.3),
        broadleaf_width=rng.uniform(0.5, 0.8),
        crown_ratio=rng.uniform(0.75, 0.9),
        rows=rng.random() < 0.5,
    ),
}
