"""Test data, reference implementations and drivers for the interfaces."""
