"""Single values: cell text, numbers, times and column names."""
