"""This package reads and writes clouds, rasters, tables, coordinate systems and result folders."""
