"""Job stores: SQLite in embedded mode, and Redis in distributed mode."""
