"""Reports what a thread runs and touches, as events. Nothing here decides what they mean."""
