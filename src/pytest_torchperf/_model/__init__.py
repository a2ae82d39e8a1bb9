"""The data that every other layer exchanges: metrics, units, limits, evidence and results."""
