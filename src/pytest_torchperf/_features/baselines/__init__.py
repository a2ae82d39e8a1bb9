"""Counts and times that are committed in `.torchperf/`."""
