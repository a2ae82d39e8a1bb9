"""The stored format of baselines."""
