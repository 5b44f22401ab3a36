"""The `jaxcache` command. Only the commands that need a backend import JAX."""
