"""The roles that points have in a job, and the LAS classes that a job gives them."""

# A point's role follows from its class in the input. Only a FREE point can belong to a tree.
# A TOWER point becomes FREE or UNUSED in the first stage of a tile.
FREE, GROUND, WATER, UNUSED, TOWER = range(5)

# The LAS classes in the output. KEPT is not a class: it marks a point whose class stays as it was.
KEPT, OTHER, GROUND_CLASS, NOISE = 0, 1, 2, 7
WATER_CLASS, HIGH_NOISE = 9, 18
TOWER_CLASSES = 15, 16  # transmission towers, and their insulators
