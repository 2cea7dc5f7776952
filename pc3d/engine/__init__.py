"""Reads a survey, cuts it into tiles, runs stages on them and merges the results."""
