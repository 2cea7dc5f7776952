"""Cutting a cloud into buffered tiles, running them and joining the results."""
