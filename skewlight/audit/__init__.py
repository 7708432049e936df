"""The database: tables, migrations, the pending queue and export."""
