"""What a user sets: the parameters, their file, and the mapping between topics and vectors."""
