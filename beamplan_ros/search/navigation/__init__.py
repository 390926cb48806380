"""For a base: what it has seen, how it can move, and the cost-to-go that follows from both."""
