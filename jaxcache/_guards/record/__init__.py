"""Turns the events of one call into guards."""
