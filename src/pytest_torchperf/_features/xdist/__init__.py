"""pytest-xdist."""
