"""Times, and the functions that they went on."""
