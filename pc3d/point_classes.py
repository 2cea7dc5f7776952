"""The roles that points have in a job, and the LAS classes that a job gives them."""

# A point's role follows from its class in the input. Only a FREE point can belong to a tree.
FREE, GROUND, WATER, UNUSED = range(4)

# The LAS classes in the output. KEPT is not a class: it marks a point whose class stays as it was.
KEPT, OTHER, GROUND_CLASS, NOISE = 0, 1, 2, 7
WATER_CLASS, HIGH_NOISE = 9, 18
