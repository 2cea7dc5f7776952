"""Point cloud segmentation (Li et al. 2012).

They grow one tree at a time, and give a point to it if it is nearer to the tree's points than to
those rejected so far. Both sets are higher than the point, so it always goes where its nearest
higher neighbour went. That finds the same trees all at once, in linear time.
"""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import Device
from cuda_ops.mean_shift import follow_chains
from cuda_ops.nearest import nearest_higher
from pc3d.canopy import Canopy
from pc3d.methods.base import Labels, Method
from pc3d.methods.watershed import breadth_of, first_basins
from pc3d.options import option

_WIDEST = 8  # metres


@dataclass(frozen=True)
class Li(Method):
    """Hands each point, from the top down, to the tree that is nearest from above."""

    name = "li"
    kernel_seconds = 0.1

    spacing: float | None = option(
        None,
        "A point this far from all higher ones starts a tree: lidR's `dt1`, 1.5. By default it "
        "grows with height, and shrinks where tops are sharp.",
        unit="m",
        within=(0.2, _WIDEST),
        tries=(0.6, 0.8, 1, 1.25, 1.5, 2, 2.5, 3, 4),
    )
    tall_spacing: float | None = option(
        None,
        "The same for tall trees: lidR's `dt2`, 2. By default, as for the others.",
        unit="m",
        within=(0.2, _WIDEST),
        tries=(0.8, 1, 1.25, 1.5, 2, 2.5, 3, 4),
    )
    tall_height: float = option(
        15.0, "Where tall trees begin: lidR's `Zu`.", unit="m", within=(0, 120)
    )

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        points, heights = canopy.points, canopy.points[:, 2]
        if self.spacing:
            reach = np.full(len(points), self.spacing)
        else:
            surface, basins = first_basins(canopy)
            breadth = breadth_of(canopy, surface, basins.peaks).nearest(points)
            reach = np.minimum((1.1 + 0.025 * heights) * breadth**0.7 + canopy.spacing / 2, _WIDEST)
        reach[heights > self.tall_height] = self.tall_spacing or reach[heights > self.tall_height]
        return Labels(follow_chains(nearest_higher(device, points, reach, canopy.extent))[0])
