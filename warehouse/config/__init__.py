"""The settings in tastemap.toml."""
