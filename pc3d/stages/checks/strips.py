"""Recognising flight strips that lie at different levels, from the points alone.

Where such strips overlap, the ground appears twice: two thin sheets, one at a constant height over
the other, whose points are mixed. Undergrowth is not so thin, and a roof or a terrace lies beside
the ground and not over it.
"""

from dataclasses import dataclass

import numpy as np

from pc3d.stages.checks.cells import around, fit_floor, locate
from pc3d.voxels import BLOCK

CELL = 4  # metres in which the ground is taken to be a plane

_MIN_OFFSET = 0.9  # metres; a smaller offset is lost in the undergrowth, and does little harm
_MAX_OFFSET = 110  # metres; the geoid lies no farther from the ellipsoid
_MIN_SUPPORT = 2  # neighbours that lie on a cell's plane, if the cell shows the ground
_BIN = 0.125  # metres
_SHEET = 3  # bins in the thickness of a sheet
_FLANK = 4  # bins from a sheet to the layers under and over it
_GROUND = 1  # the bin in which the lower sheet starts
_UNDERGROWTH = 1.5  # metres; a level top of bracken or grass lies no higher
_OPEN_GROUND = 3  # times the layer over it, that ground holds unless undergrowth hides it

_JOINS = 1  # standard errors by which a block's sheet exceeds its flanks, to count towards a strip
_SUSPECT = 2  # the same, for the block's surroundings to be looked at
_CERTAIN = 6.7, 8.7  # evidence that is needed, where real plots reach 6.3,
_SCREENED = 20, 500  # if so many blocks were screened
_EXCESS_WEIGHT, _STEP_WEIGHT = 1.6, 0.45  # in the evidence, beside the lead from cell to cell
_STEP_RANGE = -2, 2.5  # standard errors; a terrace is a step too, so a step alone proves little
_USUAL_OFFSET = 10.5  # metres; higher up, crowns make many suspects by chance
_IN_CANOPY = 2  # standard errors that such a suspect is marked down by
_MAX_SUSPECTS = 8  # blocks of a sample that are examined
_CONTRAST = 1.8  # times the points of its fuller flank that a sheet holds
_GRASS_CONTRAST = 2.5  # the same, for a sheet as low as undergrowth
_TAIL = 0.2  # of a sheet's points, by which the flank under it may exceed the flank over it
_MIN_SHARE = 0.25  # of the points of the lower sheet, that the upper sheet holds
_MIN_MIXING = 0.3  # 1 if the sheets share the ground at random, and less along a wall or eaves
_MIN_PAIRS = 8  # of points in one square metre; a sparser sheet cannot show that it is mixed
_TREE = 2  # metres above the upper sheet
_WOODED = 0.25  # of the cells with both sheets, that hold a tree; a roof or a net bears none


@dataclass(frozen=True)
class Suspect:
    """A block that seems to hold a second ground."""

    block: int
    level: int  # the bin in which the upper sheet starts
    score: float  # standard errors


def find_suspects(xyz: np.ndarray, blocks: np.ndarray) -> list[Suspect]:
    """Return the blocks that seem to hold two strips, given the block of each point."""
    layers = _Layers(xyz, blocks)
    excess = _excess(layers.counts)
    excess[:, round(_USUAL_OFFSET / _BIN) :] -= _IN_CANOPY
    scores, levels = excess.max(1), excess.argmax(1)
    return [
        Suspect(int(block), int(levels[block]), float(scores[block]))
        for block in np.argsort(-scores, kind="stable")[:_MAX_SUSPECTS]
        if scores[block] > _SUSPECT and layers.offset(np.array([block]), levels[block], 0)
    ]


def strip_offset(xyz: np.ndarray, suspect: Suspect, screened: int) -> float | None:
    """Return the metres between two strips, if the points around a suspect bear the suspect out.

    The more blocks were `screened`, the stronger the best suspect is by chance alone.
    """
    layers = _Layers(xyz, locate(xyz, BLOCK)[0])
    levels = np.s_[suspect.level - 1 : suspect.level + 2]
    blocks = np.flatnonzero(_excess(layers.counts)[:, levels].max(1, initial=0) > _JOINS)
    if not len(blocks):
        return None
    excess = _excess(layers.counts[blocks].sum(0, keepdims=True))[0, levels]
    certainty = np.interp(np.log(screened), np.log(_SCREENED), _CERTAIN)
    return layers.offset(blocks, levels.start + int(excess.argmax()), float(certainty))


class _Layers:
    """The heights of the points in cells that show the ground, and each block's histogram."""

    def __init__(self, xyz: np.ndarray, blocks: np.ndarray) -> None:
        floor = fit_floor(xyz, CELL)
        is_used = (floor.support >= _MIN_SUPPORT).take(floor.cells)
        is_used &= (floor.heights > -_BIN) & (floor.heights < _MAX_OFFSET)
        self.xyz, self.floor = xyz, floor
        self.blocks = np.where(is_used, blocks, -1)
        bins = (floor.heights[is_used] / _BIN + _GROUND).astype(np.int32)
        shape = int(blocks.max()) + 1, int(bins.max(initial=0)) + _SHEET + 4 * _FLANK
        flat = np.bincount(blocks[is_used] * shape[1] + bins, minlength=shape[0] * shape[1])
        histogram = flat.astype(np.float32).reshape(shape)
        # The points in the sheet that starts at each bin.
        self.counts = np.sum([np.roll(histogram, -step, 1) for step in range(_SHEET)], axis=0)

    def offset(self, blocks: np.ndarray, level: int, certainty: float) -> float | None:
        """Return the height of the sheet at a level of some blocks, if it is a second ground.

        Unless `certainty` is zero, the evidence for the sheet must exceed it.
        """
        under, sheet, over = self.counts[blocks].sum(0)[[level - _FLANK, level, level + _FLANK]]
        contrast = float(sheet / np.max([under, over, 1]))
        # Ground ends sharply below, whereas the top of a level crown ends sharply above.
        if contrast < _CONTRAST or (under > over + _TAIL * sheet and level * _BIN > _UNDERGROWTH):
            return None
        chosen = np.flatnonzero(np.isin(self.blocks, blocks))
        heights, cells = self.floor.heights[chosen], self.floor.cells[chosen]
        bins = np.floor(heights / _BIN) + _GROUND
        starts = _GROUND, level, level - _FLANK, level + _FLANK
        is_lower, is_upper, *in_flanks = ((bins >= at) & (bins < at + _SHEET) for at in starts)
        shared = np.intersect1d(cells[is_lower], cells[is_upper])
        if not (is_shared := np.isin(cells, shared)).any():
            return None
        metres = np.unique(locate(self.xyz[chosen], 1)[0], return_inverse=True)[1]
        lower, upper = (np.bincount(metres, kind & is_shared) for kind in (is_lower, is_upper))
        own_pairs = np.maximum([lower @ (lower - 1), upper @ (upper - 1)], _MIN_PAIRS)
        mixing = lower @ upper / np.sqrt(own_pairs.prod())
        offset = float(np.median(heights[is_upper]) - np.median(heights[is_lower]))
        may_be_grass = contrast < _GRASS_CONTRAST or is_upper.sum() < _MIN_SHARE * is_lower.sum()
        is_ground = (
            offset > _MIN_OFFSET
            and upper.sum() > _MIN_SHARE * lower.sum()
            and (offset > _UNDERGROWTH or not may_be_grass)
            and mixing > _MIN_MIXING
            and np.isin(shared, cells[heights > offset + _TREE]).mean() > _WOODED
        )
        if not is_ground:
            return None
        evidence = min(_lead(cells, is_upper, in_flank) for in_flank in in_flanks)
        evidence += _EXCESS_WEIGHT * np.log(_errors_over(sheet, max(under, over)).clip(1))
        is_certain = not certainty or evidence + _STEP_WEIGHT * self._step(offset) > certainty
        return offset if is_certain else None

    def _step(self, offset: float) -> float:
        """Return how surely the floor steps up by the offset, as where the lower strip ends."""
        shows_ground = np.where(self.floor.support >= _MIN_SUPPORT, 1, np.nan)
        steps = self.floor.steps * shows_ground * around(shows_ground)
        under, at, over = (
            (abs(steps - offset - flank * _BIN) < _SHEET * _BIN / 2).any(0).sum()
            for flank in (-_FLANK, 0, _FLANK)
        )
        return float(np.clip(_errors_over(at, max(under, over)), *_STEP_RANGE))


def _errors_over(counts: np.ndarray, others: np.ndarray) -> np.ndarray:
    return (counts - others) / np.sqrt(counts + others + 1)


def _excess(counts: np.ndarray) -> np.ndarray:
    """Return by how many standard errors each sheet of each row exceeds its fuller flank."""
    flanks = np.maximum(np.roll(counts, _FLANK, 1), np.roll(counts, -_FLANK, 1))
    excess = _errors_over(counts, flanks)
    excess[:, : round(_MIN_OFFSET / _BIN)] = excess[:, -2 * _FLANK :] = 0
    is_overgrown = counts[:, _GROUND] < _OPEN_GROUND * counts[:, _GROUND + _FLANK]
    excess[is_overgrown, : round(_UNDERGROWTH / _BIN) + 1] = 0
    return excess


def _lead(cells: np.ndarray, is_in_sheet: np.ndarray, is_in_flank: np.ndarray) -> float:
    """Return by how many standard errors a sheet exceeds a flank, with each cell counted once.

    A dense bough fills a layer in a few cells, whereas the ground fills it in most cells.
    """
    leads = np.sqrt(np.bincount(cells, is_in_sheet)) - np.sqrt(np.bincount(cells, is_in_flank))
    return float(leads.sum() / np.sqrt(max(leads @ leads, 1)))
