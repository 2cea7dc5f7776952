"""Outlines crowns, and measures the columns of the tree table."""
