"""Stored history: its tables, its refresh, and the queries that merge it."""
