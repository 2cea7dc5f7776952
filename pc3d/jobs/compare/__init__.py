"""The `compare` job: two surveys of one stand, tree by tree."""
