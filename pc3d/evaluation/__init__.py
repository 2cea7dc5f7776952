"""The matching of predicted trees with reference trees, and the scores of the matches."""
