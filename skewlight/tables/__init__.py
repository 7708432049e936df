"""Reading users' files, and writing files that only their owner may read."""
