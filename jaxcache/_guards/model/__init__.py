"""The kinds of read, the guards that a call needed, and the check that they still hold."""
