"""Training the models that find crowns, areas and defects in images."""
