"""`python -m pytest_torchperf bisect`: the commit that made tests slower, or added work."""
