"""What `python -m pytest_torchperf` can do. Each command has `add_arguments` and `run`."""
