"""Inspection: every operator call of a piece of work, counted through a dispatch mode."""
