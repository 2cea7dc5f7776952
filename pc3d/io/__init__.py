"""Clouds, rasters, tables, coordinate systems and the result folder."""
