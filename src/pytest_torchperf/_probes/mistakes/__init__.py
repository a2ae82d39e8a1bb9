"""Evidence of mistakes that earn a note with no baseline."""
