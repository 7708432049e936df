"""Every table, query and migration. No SQL stands outside this package."""
