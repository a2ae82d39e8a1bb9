"""`isolate=True`: a test in a process of its own."""
