"""The command line: a thin layer over the library, with the same query and option names."""
