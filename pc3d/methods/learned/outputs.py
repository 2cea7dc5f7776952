"""The layout of what the segmenter's network predicts."""

# For each point: the offset to its tree's centre from the middle of its 1 m cell, the ratio of the
# tree's height to its own, the crown's radius, the likely error of the offset in crown radii, and
# the logit of being part of a tree.
EAST, NORTH, LOG_RISE, LOG_RADIUS, LOG_ERROR, IS_TREE = range(6)
POINT_OUTPUTS = 6

# Trees whose tops are in the open, and trees under or close beside a taller one, have separate
# heat maps, since their centres can coincide.
OPEN, SHADED = range(2)
STOREYS = 2

# For each storey of each 0.5 m cell: the logit of the heat, the crown's radius, and the ratio of
# the tree's height to the canopy's.
HEAT, SEED_LOG_RADIUS, SEED_LOG_HEIGHT = range(3)
CELL_OUTPUTS = 3

LOWEST_CANOPY = 0.3  # metres added to the canopy's height, so that the ratio to it is finite

# The fields of votes and of seeds that follow the four in `cuda_ops.seeds`.
ERROR, TREE_CHANCE = 4, 5
HEAT_OF_SEED, STOREY = 4, 5
FIELDS = 6

WIDEST_RADIUS = 16  # metres; a wider crown would not fit in a tile's buffer
GRAIN = 1024  # steps a metre. Places on this grain are exact from any tile's origin.
