"""Classification of single trees by species and by health."""
