"""The public functions. functions.py is generated from the declarations of their options."""
