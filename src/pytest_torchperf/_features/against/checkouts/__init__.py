"""The files of a git ref, in a folder of their own."""
