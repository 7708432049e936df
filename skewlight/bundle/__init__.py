"""Building, saving and loading a bundle and its reference."""
