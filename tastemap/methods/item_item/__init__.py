"""Methods that score an item by its item-item weights with a user's history."""
