"""What the user asks at run time: a cost, constraints, obstacles and a path."""
