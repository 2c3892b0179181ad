"""Distributions, confidence intervals and hypothesis tests, in SQL."""
