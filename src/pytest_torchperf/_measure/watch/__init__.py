"""A watched test: its constructions and loads, its calls, and its loops."""
