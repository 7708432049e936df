"""A model's inputs as every analysis sees them, and ways to score rows with changed values."""
