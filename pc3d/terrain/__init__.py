"""Noise, ground filters, terrain and height above ground."""
