"""Running code on tensors that have shapes but no data, for `dry_run` and for `sweep`."""
