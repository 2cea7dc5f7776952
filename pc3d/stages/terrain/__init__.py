"""Filters ground and noise, and builds the terrain model."""
