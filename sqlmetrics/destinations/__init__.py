"""Writing a result to a file or a table, atomically and never over an input."""
