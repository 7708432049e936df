"""Where messages come from: files, Kafka, HTTP and the rejects."""
