"""Two surveys of one stand, tree by tree."""
