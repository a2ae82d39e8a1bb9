"""The operating system's readings, past whatever a test has mocked."""
