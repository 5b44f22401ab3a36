"""Named, checksummed entries in a bounded directory. Knows bytes and files, and never JAX."""
