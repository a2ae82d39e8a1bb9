"""`--torchperf-python`: the ref's side runs in another environment."""
