"""Point cloud segmentation (Li et al. 2012).

The paper grows one tree at a time. It gives a point to that tree if the point is nearer to the
tree's points than to the points rejected so far. Both sets are higher than the point, so the point
always goes where its nearest higher neighbour went. Following those neighbours finds the same trees
all at once, in linear time.
"""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import Device
from cuda_ops.nearest import nearest_higher
from cuda_ops.union_find import label_sets
from pc3d.canopy import Canopy
from pc3d.methods.base import Labels, Method
from pc3d.methods.watershed import canopy_basins, relative_widths
from pc3d.options import option

_BASE_SPACING = 1.1  # metres: the default spacing at ground level, among usual crowns
_SPACING_PER_METRE = 0.025  # of a point's height
_WIDTH_EXPONENT = 0.7  # the default spacing follows this power of the crowns' relative width
_MAX_SPACING = 8  # metres


@dataclass(frozen=True)
class Li(Method):
    """Segment trees by growing them from their tops down through the points (Li et al. 2012).

    Each point joins the tree that is nearest to it when seen from above.
    """

    name = "li"
    kernel_seconds = 0.1

    spacing: float | None = option(
        None,
        "A point starts a new tree if no higher point is within this horizontal distance. By "
        "default the distance is longer for higher points, and shorter where the tops are sharp. "
        "lidR calls this setting `dt1`, and uses 1.5.",
        unit="m",
        within=(0.2, _MAX_SPACING),
        tries=(0.6, 0.8, 1, 1.25, 1.5, 2, 2.5, 3, 4),
    )
    tall_spacing: float | None = option(
        None,
        "The distance that replaces `--spacing` for points above `--tall-height`. By default "
        "`--spacing` applies at every height. lidR calls this setting `dt2`, and uses 2.",
        unit="m",
        within=(0.2, _MAX_SPACING),
        tries=(0.8, 1, 1.25, 1.5, 2, 2.5, 3, 4),
    )
    tall_height: float = option(
        15.0,
        "The height above which `--tall-spacing` applies. lidR calls this setting `Zu`.",
        unit="m",
        within=(0, 120),
    )

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        points, heights = canopy.points, canopy.points[:, 2]
        if self.spacing:
            reach = np.full(len(points), self.spacing)
        else:
            surface, basins = canopy_basins(canopy)
            widths = relative_widths(canopy, surface, basins).nearest(points)
            reach = (_BASE_SPACING + _SPACING_PER_METRE * heights) * widths**_WIDTH_EXPONENT
            reach = np.minimum(reach + canopy.spacing / 2, _MAX_SPACING)
        if self.tall_spacing:
            reach[heights > self.tall_height] = self.tall_spacing
        return Labels(label_sets(nearest_higher(device, points, reach, canopy.extent))[0])
