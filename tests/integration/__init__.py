"""Tests of the product through its interfaces, on real engines, files and processes."""
