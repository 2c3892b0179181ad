"""The stages of the query `explain_change`: segment totals, effects, and tests."""
