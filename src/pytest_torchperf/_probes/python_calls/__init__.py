"""`python_calls`. Only `probe` and `counting` import torch."""
