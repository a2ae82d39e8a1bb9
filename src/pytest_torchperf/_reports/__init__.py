"""Report formats, each a pure function of the results."""
