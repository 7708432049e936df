"""One attribution method per file, behind one call shape."""
