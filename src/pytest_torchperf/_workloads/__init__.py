"""Runs and watches user code, and returns what was measured."""
