"""Sources run or watch the user's code, and feed the one recorder."""
