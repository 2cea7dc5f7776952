"""Ground filters, noise filters and the terrain model."""
