"""Estimates stem diameter and biomass from height and crown size."""
