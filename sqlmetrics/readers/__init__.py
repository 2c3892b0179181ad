"""Conversion of files, frames and SQL queries to relations."""
