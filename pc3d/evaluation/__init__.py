"""Matching found trees with reference trees, and scoring the matches."""
