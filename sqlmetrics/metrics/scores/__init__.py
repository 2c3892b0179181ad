"""Metrics of scores, from the weights of positives and negatives per score."""
