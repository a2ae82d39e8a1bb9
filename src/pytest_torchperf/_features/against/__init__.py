"""`--torchperf-against`: times the working tree beside a git ref."""
