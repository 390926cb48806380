"""The live view of a running planner, drawn from its topic `~/view`."""
