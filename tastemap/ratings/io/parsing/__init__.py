"""From a raw table and its schema to ratings, events and the catalogue."""
