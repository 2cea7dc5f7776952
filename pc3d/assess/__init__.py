"""Matching results to references, and scoring them."""
