"""The nodes' parameters: their declarations, their checks and their reference."""
