"""Training, closed-loop evaluation and the offline check."""
