"""Tests of values against scikit-learn, SciPy, published results and simulations."""
