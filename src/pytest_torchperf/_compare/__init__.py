"""Other processes: the git checkout and paired timing."""
