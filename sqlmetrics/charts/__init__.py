"""Results as Vega-Lite charts, for the report and for notebooks."""
