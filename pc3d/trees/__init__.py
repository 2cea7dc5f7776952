"""Crown outlines, tree attributes and allometry."""
