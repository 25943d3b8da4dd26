"""Writing the warehouse's tables to the user's own database."""
