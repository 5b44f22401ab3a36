"""Rule 4: an entry of a memo counts by what filling it read."""
