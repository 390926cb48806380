"""The token models, their cached decoders and the model file."""
