"""Rule 6: a change that outlives the trace declines, unless it is replayed after a skip."""
