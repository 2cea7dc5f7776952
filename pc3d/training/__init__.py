"""Training every kind of model. This is the only package of pc3d that imports torch."""
