"""Metrics of predicted labels, from counts per pair of labels."""
