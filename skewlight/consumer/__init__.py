"""Sources, the event format, the sampler and the ingest loop."""
