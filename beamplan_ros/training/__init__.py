"""From logs to a trained model."""
