"""Runs the segmenters that were stored in model format 1. Nothing trains such a model now."""
