"""Networks, their data and their training. The only package that imports torch."""
