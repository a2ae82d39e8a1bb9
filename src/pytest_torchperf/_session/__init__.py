"""The pytest side: settings, hooks, failing a test, and moving results between processes."""
