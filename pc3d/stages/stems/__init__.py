"""Finds trunks in dense clouds, and measures their diameters."""
