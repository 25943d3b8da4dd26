"""The home's own Dagster instance and its run history."""
