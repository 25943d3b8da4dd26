"""The HTTP server. It only reads, and imports no Dagster."""
