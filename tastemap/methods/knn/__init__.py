"""User-based nearest-neighbour recommenders."""
