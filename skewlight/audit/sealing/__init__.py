"""The Merkle log: sealing records and entries, proving them, and verifying the whole."""
