"""From a source to validated rows: filters, label joins, periods and grouping."""
