"""Features, rows, outputs and the reading of tables: plain types, no framework."""
