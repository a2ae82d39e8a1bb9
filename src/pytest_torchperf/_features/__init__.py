"""One folder for each feature. Its `plugin.py` is light, and imports the rest on first use."""
