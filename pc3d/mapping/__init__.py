"""Crowns and areas from images alone: the `map` job."""
