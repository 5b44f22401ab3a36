"""The compile cache: the exact key of a lowered program, and loading it or compiling it once."""
