"""Noise: stray points, and bodies that float over the forest."""
