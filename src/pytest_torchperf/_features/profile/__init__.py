"""`--torchperf-profile`: a trace of a few calls of each measurement."""

#: Of the note that travels with each measured test's report.
TOPIC = "how to run it again"
