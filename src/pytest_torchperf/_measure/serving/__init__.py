"""Calls that are measured in parts: a generation's tokens, and two variants."""
