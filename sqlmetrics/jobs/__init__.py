"""Scheduled jobs: configuration, the runner, and checks over time windows."""
