"""The Spark backend. Spark runs the CTEs that read rows, and DuckDB the rest, from their summaries.

Only `connections` is imported before a Spark session exists, so pyspark stays optional.
"""
