"""Training every kind of model. No other package imports torch."""
