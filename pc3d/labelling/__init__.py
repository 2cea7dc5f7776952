"""Species and health: trees as a classifier sees them, and trained classifiers at work."""
