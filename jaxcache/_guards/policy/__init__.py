"""Whose code is trusted, which native code is pure, and what is known of libraries: as data."""
