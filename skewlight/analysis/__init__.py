"""From a decision to its cause: questions about one record, a queue, or a whole model."""
