"""The species and health of single trees."""
