"""Logs as episodes, and the readers that make them."""
