"""Pure judgement of what the pairs of processes measured."""
