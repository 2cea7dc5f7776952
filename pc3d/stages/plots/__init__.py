"""Sample plots and stands, and the totals of the trees in them."""
