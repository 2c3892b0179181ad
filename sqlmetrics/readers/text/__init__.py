"""The reader for CSV, JSON and .xlsx files.

DuckDB parses the files, and reads every field as text. Each column that an option names is then
converted according to its role, because DuckDB's own type detection would merge 1.1 and 1.10.
"""
