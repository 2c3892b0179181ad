"""The queries and formulas as DuckDB macros, which need no Python to run."""
