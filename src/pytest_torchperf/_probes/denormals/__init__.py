"""Denormal values in weights, activations and optimizer state."""
