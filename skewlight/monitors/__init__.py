"""Windows, and one check per file, from counts and rows to findings."""
