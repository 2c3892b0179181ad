"""The metrics, with one subpackage per family. base.py has the contracts."""
