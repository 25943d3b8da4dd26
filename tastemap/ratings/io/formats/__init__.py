"""File formats and in-memory tables, each opened as a `RawTable`."""
