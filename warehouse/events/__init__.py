"""The events and impressions that a server records, and their way into the warehouse."""
