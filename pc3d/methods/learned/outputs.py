"""The layout of what the segmenter's network predicts.

For each point, the network predicts the offset from the middle of the point's 1 m cell to its
tree's centre, the ratio of the tree's height to the point's, the crown's radius, the likely error
of the offset in crown radii, and the logit of being part of a tree. These make the point's vote.

For each 0.5 m cell in each of two storeys, the network predicts the logit of the heat, the crown's
radius, and the ratio of the tree's height to the canopy's. A peak of the heat makes a seed. Trees
whose tops are in the open, and trees under or close beside a taller tree, are separate storeys
because their centres can coincide.
"""

EAST, NORTH, LOG_RISE, LOG_RADIUS, LOG_ERROR, IS_TREE = range(6)
POINT_OUTPUTS = 6

OPEN, SHADED = range(2)
STOREYS = 2

HEAT, SEED_LOG_RADIUS, SEED_LOG_HEIGHT = range(3)
CELL_OUTPUTS = 3

# Votes and seeds start with the four fields in `cuda_ops.seeds`, and have two more each.
ERROR, TREE_CHANCE = 4, 5  # of a vote
SEED_HEAT, STOREY = 4, 5  # of a seed
FIELDS = 6

LOWEST_CANOPY = 0.3  # metres added to the canopy's height, so that the ratio to it is finite
MAX_RADIUS = 16  # metres; a wider crown would not fit in a tile's buffer
GRAIN = 1024  # steps in a metre. Places on this grain are exact from any tile's origin.
