"""Training the network that finds trees in point clouds."""
