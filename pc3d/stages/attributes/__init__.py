"""Crown outlines and the columns of the tree table."""
