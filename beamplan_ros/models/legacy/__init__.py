"""Format 1 of `compact`, frozen: its files load, plan and train on as they were released."""
