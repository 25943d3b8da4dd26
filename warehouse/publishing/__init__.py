"""From the store to warehouse.duckdb and the report files."""
