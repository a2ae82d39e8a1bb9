"""`--torchperf-update`."""
