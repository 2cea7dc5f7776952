"""Training the models that classify trees by species and by health."""
