"""The classification family, which combines label metrics and score metrics."""
