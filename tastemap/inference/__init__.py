"""From a fitted method to predictions and top-n lists under business rules."""
