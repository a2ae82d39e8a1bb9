"""Memory and handles over a loop, and who holds what rises."""
