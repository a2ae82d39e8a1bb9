"""Diagnoses: who holds the memory, which layer, which line."""
