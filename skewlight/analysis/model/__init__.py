"""What a model does over many rows."""
