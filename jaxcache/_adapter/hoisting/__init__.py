"""Turns chosen constants of a jaxpr into hidden arguments.

hooks       where a jaxpr reaches us, before JAX has laid out its arguments
survey      a jaxpr's constants, and a digest of all the rest
rewrite     the jaxpr that reads the chosen constants from packs
packs       the hidden arguments, and the operation that reads from one
"""
