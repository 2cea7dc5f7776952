"""The `map` job: a mask model run over orthophotos or photos."""
