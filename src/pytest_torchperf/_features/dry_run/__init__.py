"""`dry_run=`: which tests and fixtures run on tensors without data."""
