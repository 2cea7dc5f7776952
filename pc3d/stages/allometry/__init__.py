"""Stem diameter and biomass, estimated from height and crown size."""
