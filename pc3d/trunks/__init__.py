"""Trunks in dense clouds: finding them, and measuring their diameters."""
