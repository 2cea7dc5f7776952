"""Sums up the trees in sample plots and stands."""
