"""Holds a measurement against a baseline, or against another version of the code."""
