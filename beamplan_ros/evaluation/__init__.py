"""Judging a model: on logs that it never saw, and in closed loop."""
