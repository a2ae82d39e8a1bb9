"""Verdicts on the tail of the times, on generations, and on one variant against another."""
