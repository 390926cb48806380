"""Plots, the live view and the HTML report."""
