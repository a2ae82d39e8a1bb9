"""Instruments: clocks, memory, operators, denormals, compilation and devices."""
