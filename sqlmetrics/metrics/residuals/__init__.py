"""The regression family: metrics from sums of residuals."""
