"""Other pytest processes: starting them, talking to them, and clearing up after them."""
