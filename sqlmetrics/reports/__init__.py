"""The HTML report: several queries on one source, rendered as one self-contained page."""
