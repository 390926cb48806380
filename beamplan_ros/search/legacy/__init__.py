"""The search of `gpt` and of format 1, frozen. It sees states and actions as tokens alone."""
