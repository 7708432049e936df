"""The prediction logs that servers already write, turned into prediction events."""
