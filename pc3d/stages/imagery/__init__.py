"""What orthophotos and point colours add to the trees."""
