"""The kinds of fault that can be diagnosed. Each file has one kind, and proposes faults of it."""
