"""Notes on known mistakes, and cures that fit the facts."""
