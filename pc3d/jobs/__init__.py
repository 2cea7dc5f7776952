"""The functions that users call. `segment` and `ground` are lists of stages."""
