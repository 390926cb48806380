"""Beam search, its objectives and the planner built on them."""
