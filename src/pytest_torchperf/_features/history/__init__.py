"""What git knows of the baselines: their difference from a ref, and their drift."""
