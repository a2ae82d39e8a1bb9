"""Tests that run on several ranks at once."""
