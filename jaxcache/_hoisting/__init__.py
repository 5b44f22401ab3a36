"""Hoisting: one program for all values of the constants that differ from run to run."""
