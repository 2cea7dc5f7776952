"""Laying a picture's crowns on the points, to split, merge and trim the segments."""

import numpy as np
import shapely

from pc3d.canopy import Canopy
from pc3d.grid import Raster, group_argmax, take_or
from pc3d.methods.base import Labels
from pc3d.methods.cleanup import Segments, clean_up
from pc3d.stages.attributes.outlines import MIN_CROWN_HEIGHT_RATIO, trace_patches

_OF_CROWN = 0.3  # a segment that fills this share of a crown has a part in it
_OF_SEGMENT = 0.4  # and so has one with this share of itself there
_STOREY = 0.55  # of the highest part of a crown; a lower segment is a tree of its own


def refine_crowns(
    canopy: Canopy,
    segments: Segments,
    crowns: Raster,
    elevations: np.ndarray,
    min_height: float,
    corner: np.ndarray,
    lean: tuple[float, float] = (0, 0),
) -> tuple[Segments, np.ndarray]:
    """The new segments, and an outline for each, moved by `lean`, or None.

    A segment that no crown claims stays as it is: the picture may not show it.
    """
    labels, count, drawn = segments.labels, len(segments.tops), int(crowns.values.max()) + 1
    heights, crown_at = canopy.points[segments.tops, 2], crowns.nearest(canopy.points)
    seen = np.unique(canopy.seen[canopy.seen >= 0])
    seen = seen[
        canopy.points[seen, 2] >= MIN_CROWN_HEIGHT_RATIO * take_or(heights, labels[seen], np.inf)
    ]
    inside = seen[crown_at[seen] >= 0]
    if not len(inside):
        return segments, np.full(count, None)
    pairs, pair_of, shared = np.unique(
        labels[inside].astype(np.int64) * drawn + crown_at[inside],
        return_inverse=True,
        return_counts=True,
    )
    segment, crown = np.divmod(pairs, drawn)
    linked = shared >= _OF_CROWN * np.bincount(crown, shared)[crown]
    mostly = shared >= _OF_SEGMENT * np.bincount(labels[seen])[segment]
    mostly |= linked & (crown == crown_at[segments.tops[segment]])
    tallest = np.ascontiguousarray(canopy.points[inside, 2])
    tallest = tallest[group_argmax(pair_of.astype(np.int32), len(pairs), tallest)]
    ceiling = np.zeros(drawn, np.float32)
    np.maximum.at(ceiling, crown[linked | mostly], tallest[linked | mostly])
    # A segment that only reaches into another's crown keeps those branches.
    main = group_argmax(crown.astype(np.int32), drawn, shared.astype(np.float32))
    strongest = main[crown] == np.arange(len(pairs))
    linked = (mostly | (linked & strongest)) & (tallest >= _STOREY * ceiling[crown])
    # Nor does a tree give itself up to a crown that it merely touches.
    claimed = np.bincount(segment[linked], shared[linked], count) >= 0.15 * np.bincount(
        labels[seen], minlength=count
    )
    linked &= claimed[segment]
    segment, crown = segment[linked], crown[linked]

    centres, radii, starts = _circles(crowns, drawn)
    new = _shared_out(canopy.points, labels, segment, crown, centres, radii, drawn)
    confidence = np.r_[np.full(drawn, np.nan), segments.confidence]
    np.fmax.at(confidence, crown, segments.confidence[segment])
    refined = clean_up(canopy, Labels(new, confidence), elevations, min_height)

    source, outlines = new[refined.tops], np.full(len(refined.tops), None)
    own = np.flatnonzero(source < drawn)
    patches = trace_patches(
        crowns, source[own], starts[source[own]], np.ones(len(own)), corner + lean
    )
    # A tree leans in the picture, so its top can lie beside the crown.
    tops = shapely.points(canopy.points[refined.tops[own], :2] + corner)
    apart = ~shapely.contains(patches, tops) & ~shapely.is_missing(patches)
    patches[apart] = shapely.convex_hull(
        shapely.union(patches[apart], shapely.buffer(tops[apart], 0.1, quad_segs=1))
    )
    outlines[own] = patches
    return refined, outlines


def _circles(crowns: Raster, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each crown's centre and radius, and its cell that is nearest that centre."""
    cells = np.flatnonzero(crowns.values >= 0)
    owner, places = crowns.values.take(cells), crowns.centres(cells)[:, :2]
    sizes = np.bincount(owner, minlength=count).clip(1)
    centres = np.column_stack([np.bincount(owner, one, count) / sizes for one in places.T])
    off = np.hypot(*(places - centres[owner]).T).astype(np.float32)
    return centres, crowns.cell * np.sqrt(sizes / np.pi), cells[group_argmax(owner, count, -off)]


def _shared_out(
    points: np.ndarray,
    labels: np.ndarray,
    segment: np.ndarray,
    crown: np.ndarray,
    centres: np.ndarray,
    radii: np.ndarray,
    drawn: int,
) -> np.ndarray:
    """A point goes to the nearest of its segment's crowns. Other segments come after them."""
    new = np.where(labels >= 0, labels + drawn, -1).astype(np.int32)
    firsts = np.searchsorted(segment, np.arange(labels.max() + 2))
    nearest, left = np.full(len(points), np.inf), np.flatnonzero(labels >= 0)
    for turn in range(np.diff(firsts).max(initial=0)):
        left = left[firsts[labels[left]] + turn < firsts[labels[left] + 1]]
        rival = crown[firsts[labels[left]] + turn]
        beyond = np.hypot(*(points[left, :2] - centres[rival]).T) - radii[rival]
        nearer = beyond < nearest[left]
        new[left[nearer]], nearest[left[nearer]] = rival[nearer], beyond[nearer]
    return new
