"""Training the models that label species and health."""
