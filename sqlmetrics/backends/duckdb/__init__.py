"""The DuckDB backend: connections, execution, and writes to tables."""
