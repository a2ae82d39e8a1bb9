"""`--torchperf-profile`: a trace of a few calls of each measurement."""
