"""Pure judgement: a measurement, its limits and a reference go in, findings come out."""
