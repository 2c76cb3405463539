"""Top-k selection, sparse matrix products, and exact and approximate nearest-neighbour search."""
