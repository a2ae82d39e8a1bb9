"""Finds the tests that no change can have reached, and that need no timing."""
