"""Splitting, merging and trimming the segments of a cloud by the crowns found in an orthophoto."""

import numpy as np
import shapely

from pc3d.canopy import Canopy
from pc3d.grid import Raster, group_argmax, take_or
from pc3d.methods.base import Labels
from pc3d.methods.cleanup import Segments, clean_up
from pc3d.stages.attributes.outlines import MIN_CROWN_HEIGHT_RATIO, trace_patches

_MIN_CROWN_SHARE = 0.3  # a segment that fills this share of a crown is a part of the crown
_MIN_SEGMENT_SHARE = 0.4  # a segment with this share of itself in a crown is a part of the crown
_MIN_HEIGHT_RATIO = 0.55  # of a crown's highest part; a lower segment is a tree of its own
_MIN_LINKED_SHARE = 0.15  # a segment with less of itself in its crowns only touches them
_TOP_BUFFER = 0.1  # metres around a treetop that its outline is stretched to hold


def refine_crowns(
    canopy: Canopy,
    segments: Segments,
    crowns: Raster,
    min_height: float,
    corner: np.ndarray,
    lean: tuple[float, float] = (0, 0),
) -> tuple[Segments, np.ndarray]:
    """Return the refined segments, and for each its crown's outline moved by `lean`, or None.

    A segment that no crown claims stays as it is, because the picture may not show it.
    """
    links = _link_segments(canopy, segments, crowns)
    if links is None:
        return segments, np.full(len(segments.tops), None)
    segment, crown = links
    centres, radii, centre_cells = _equivalent_circles(crowns)
    labels = _assign_points(canopy.points, segments.labels, segment, crown, centres, radii)
    confidence = np.r_[np.full(len(radii), np.nan), segments.confidence]
    np.fmax.at(confidence, crown, segments.confidence[segment])
    refined = clean_up(canopy, Labels(labels, confidence), min_height)

    has_crown = labels[refined.tops] < len(radii)
    tops = refined.tops[has_crown]
    patches = trace_patches(
        crowns, labels[tops], centre_cells[labels[tops]], np.ones(len(tops)), corner + lean
    )
    # A tree leans in the picture, so its top can lie beside its crown.
    top_points = shapely.points(canopy.points[tops, :2] + corner)
    beside = ~shapely.contains(patches, top_points) & ~shapely.is_missing(patches)
    around_tops = shapely.buffer(top_points[beside], _TOP_BUFFER, quad_segs=1)
    patches[beside] = shapely.convex_hull(shapely.union(patches[beside], around_tops))
    outlines = np.full(len(refined.tops), None)
    outlines[has_crown] = patches
    return refined, outlines


def _link_segments(
    canopy: Canopy, segments: Segments, crowns: Raster
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the pairs of segment and crown that belong together, or None if none overlap."""
    labels, crown_count = segments.labels, int(crowns.values.max()) + 1
    heights, crown_at = canopy.points[:, 2], crowns.nearest(canopy.points)
    visible = np.unique(canopy.visible_points[canopy.visible_points >= 0])
    tree_heights = take_or(heights[segments.tops], labels[visible], np.inf)
    visible = visible[heights[visible] >= MIN_CROWN_HEIGHT_RATIO * tree_heights]
    covered = visible[crown_at[visible] >= 0]
    if not len(covered):
        return None
    keys = labels[covered].astype(np.int64) * crown_count + crown_at[covered]
    pairs, pair_of_point, overlap = np.unique(keys, return_inverse=True, return_counts=True)
    segment, crown = np.divmod(pairs, crown_count)
    sizes = np.bincount(labels[visible], minlength=len(segments.tops))
    fills_crown = overlap >= _MIN_CROWN_SHARE * np.bincount(crown, overlap)[crown]
    lies_in_crown = overlap >= _MIN_SEGMENT_SHARE * sizes[segment]
    lies_in_crown |= fills_crown & (crown == crown_at[segments.tops[segment]])

    highest = group_argmax(pair_of_point.astype(np.int32), len(pairs), heights[covered])
    pair_heights, crown_heights = heights[covered[highest]], np.zeros(crown_count, np.float32)
    is_part = fills_crown | lies_in_crown
    np.maximum.at(crown_heights, crown[is_part], pair_heights[is_part])
    # A segment that only reaches into the crown of another segment keeps those branches.
    largest = group_argmax(crown.astype(np.int32), crown_count, overlap.astype(np.float32))
    linked = lies_in_crown | (fills_crown & (largest[crown] == np.arange(len(pairs))))
    linked &= pair_heights >= _MIN_HEIGHT_RATIO * crown_heights[crown]
    linked_sizes = np.bincount(segment[linked], overlap[linked], len(sizes))
    linked &= (linked_sizes >= _MIN_LINKED_SHARE * sizes)[segment]
    return segment[linked], crown[linked]


def _equivalent_circles(crowns: Raster) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the centre and the radius of each crown, and its cell nearest to that centre."""
    cells = np.flatnonzero(crowns.values >= 0)
    crown, places = crowns.values.take(cells), crowns.centres(cells)[:, :2]
    sizes = np.bincount(crown).clip(1)
    centres = np.column_stack([np.bincount(crown, axis) / sizes for axis in places.T])
    distances = np.hypot(*(places - centres[crown]).T).astype(np.float32)
    centre_cells = cells[group_argmax(crown, len(sizes), -distances)]
    return centres, crowns.cell * np.sqrt(sizes / np.pi), centre_cells


def _assign_points(
    points: np.ndarray,
    labels: np.ndarray,
    segment: np.ndarray,
    crown: np.ndarray,
    centres: np.ndarray,
    radii: np.ndarray,
) -> np.ndarray:
    """Label each point with its segment's nearest crown. Unlinked segments are numbered after."""
    new_labels = np.where(labels >= 0, labels + len(radii), -1).astype(np.int32)
    first_link = np.searchsorted(segment, np.arange(labels.max() + 2))
    nearest, active = np.full(len(points), np.inf), np.flatnonzero(labels >= 0)
    for link in range(np.diff(first_link).max(initial=0)):
        active = active[first_link[labels[active]] + link < first_link[labels[active] + 1]]
        candidate = crown[first_link[labels[active]] + link]
        distance = np.hypot(*(points[active, :2] - centres[candidate]).T) - radii[candidate]
        nearer = distance < nearest[active]
        new_labels[active[nearer]], nearest[active[nearer]] = candidate[nearer], distance[nearer]
    return new_labels
